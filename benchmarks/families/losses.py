"""Losses, for others.py."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Workload, bf16, f32, integers, uniform

from families.common import size, then


def focal_loss() -> Workload:
    m, c = size((400_000, 80), (30, 7))
    source = """def f(float(M,C) X, float(M,C) T) -> (Loss) {
      Entropy(m,c) = softplus(X(m,c)) - X(m,c) * T(m,c)
      Miss(m,c) = p * (1 - T(m,c)) + (1 - p) * T(m,c) where p = sigmoid(X(m,c))
      Loss +=! (0.25 * T(m,c) + 0.75 * (1 - T(m,c))) * pow(Miss(m,c), 2) * Entropy(m,c) / M }"""

    def peer(x: Tensor, t: Tensor) -> Tensor:
        p, entropy = x.sigmoid(), F.binary_cross_entropy_with_logits(x, t, reduction="none")
        return ((0.25 * t + 0.75 * (1 - t)) * (p * (1 - t) + (1 - p) * t) ** 2 * entropy).sum() / m

    return Workload("focal_loss", "others", source, [f32(m, c), then(f32(m, c), lambda x: (x > 2).float())], peer)


def dice_loss() -> Workload:
    n, c, h, w = size((8, 19, 512, 1024), (2, 4, 5, 6))
    source = """def f(float(N,C,H,W) X, int64(N,H,W) Label) -> (Loss) {
      Top(n,h,w) max=! X(n,c,h,w)
      E(n,c,h,w) = exp(X(n,c,h,w) - Top(n,h,w))
      Z(n,h,w) +=! E(n,c,h,w)
      P(n,c,h,w) = E(n,c,h,w) / Z(n,h,w)
      Both(c) +=! Label(n,h,w) == c ? P(n,c,h,w) : 0
      Total(c) +=! P(n,c,h,w) + (Label(n,h,w) == c ? 1 : 0)
      Loss +=! (1 - (2 * Both(c) + 1) / (Total(c) + 1)) / C }"""

    def peer(x: Tensor, label: Tensor) -> Tensor:
        p, hit = x.softmax(1), label[:, None] == torch.arange(c, device=x.device)[:, None, None]
        return (1 - (2 * (p * hit).sum((0, 2, 3)) + 1) / ((p + hit).sum((0, 2, 3)) + 1)).mean()

    return Workload("dice_loss", "others", source, [f32(n, c, h, w), integers(0, c, torch.int64, n, h, w)], peer)


def contrastive_loss() -> Workload:
    """CLIP's loss: the cross entropy of the rows and of the columns of one matrix of similarities."""
    n, d = size((8192, 768), (12, 16))
    source = """def f(bfloat16(N,D) Image, bfloat16(N,D) Text) -> (Loss) {
      Logit(i,j) +=! 14 * float(Image(i,d)) * Text(j,d)
      RowTop(i) max=! Logit(i,j)
      RowSum(i) +=! exp(Logit(i,j) - RowTop(i))
      ColumnTop(j) max=! Logit(i,j)
      ColumnSum(j) +=! exp(Logit(i,j) - ColumnTop(j))
      Loss +=! (RowTop(i) + log(RowSum(i)) + ColumnTop(i) + log(ColumnSum(i)) - 2 * Logit(i,i)) / (2 * N) }"""

    def peer(image: Tensor, text: Tensor) -> Tensor:
        logit, label = 14 * (image @ text.T).float(), torch.arange(n, device=image.device)
        return (F.cross_entropy(logit, label) + F.cross_entropy(logit.T, label)) / 2

    return Workload("contrastive_loss", "others", source, [bf16(n, d, scale=d**-0.5)] * 2, peer, 2 * n * n * d)


def chamfer_distance() -> Workload:
    b, m, n = size((16, 2048, 2048), (2, 9, 12))
    source = """def f(float(B,M,3) P, float(B,N,3) Q) -> (Loss) {
      Square(b,i,j) +=! d * d where d = P(b,i,c) - Q(b,j,c)
      FromP(b,i) min=! Square(b,i,j)
      FromQ(b,j) min=! Square(b,i,j)
      Loss(b) +=! FromP(b,i) / M
      Loss(b) += FromQ(b,j) / N }"""

    def peer(p: Tensor, q: Tensor) -> Tensor:
        square = (p[:, :, None] - q[:, None]).square().sum(3)
        return square.amin(2).mean(1) + square.amin(1).mean(1)

    inputs = [uniform(0, 1, torch.float32, b, points, 3) for points in (m, n)]
    return Workload("chamfer_distance", "others", source, inputs, peer, 8 * b * m * n)


WORKLOADS = [focal_loss(), dice_loss(), contrastive_loss(), chamfer_distance()]
