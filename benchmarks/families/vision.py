"""Image processing and vision models, for others.py."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Workload, bf16, f32, fixed, normal, uniform

from families.common import gain, size, then, weights


def harris_corners() -> Workload:
    source = """def f(float(N,H,W) X) -> (R) {
      Ix(n,h,w) = (X(n,h,w + 2) - X(n,h,w) + 2 * (X(n,h + 1,w + 2) - X(n,h + 1,w)) + X(n,h + 2,w + 2) - X(n,h + 2,w)) / 8
      Iy(n,h,w) = (X(n,h + 2,w) - X(n,h,w) + 2 * (X(n,h + 2,w + 1) - X(n,h,w + 1)) + X(n,h + 2,w + 2) - X(n,h,w + 2)) / 8
      Sxx(n,h,w) +=! Ix(n,h + r,w + s) * Ix(n,h + r,w + s) where r in 0:3, s in 0:3
      Syy(n,h,w) +=! Iy(n,h + r,w + s) * Iy(n,h + r,w + s) where r in 0:3, s in 0:3
      Sxy(n,h,w) +=! Ix(n,h + r,w + s) * Iy(n,h + r,w + s) where r in 0:3, s in 0:3
      R(n,h,w) = Sxx(n,h,w) * Syy(n,h,w) - Sxy(n,h,w) * Sxy(n,h,w) - 0.04 * trace * trace
        where trace = Sxx(n,h,w) + Syy(n,h,w) }"""

    def peer(x: Tensor) -> Tensor:
        dx, dy = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
        ix = (dx[:, :-2] + 2 * dx[:, 1:-1] + dx[:, 2:]) / 8
        iy = (dy[:, :, :-2] + 2 * dy[:, :, 1:-1] + dy[:, :, 2:]) / 8
        sxx, syy, sxy = (F.avg_pool2d(p, 3, 1, divisor_override=1) for p in (ix * ix, iy * iy, ix * iy))
        return sxx * syy - sxy * sxy - 0.04 * (sxx + syy) ** 2

    inputs = [uniform(0, 1, torch.float32, *size((4, 2160, 3840), (2, 11, 14)))]
    return Workload("harris_corners", "others", source, inputs, peer)


def unsharp_mask() -> Workload:
    """The blur is separable, and repeats the pixels of the border."""
    source = """def f(float(N,C,H,W) X, float(5) G) -> (Y) {
      Across(n,c,h,w) +=! X(n,c,h,clamp(w + s - 2, 0, W - 1)) * G(s) where w in 0:W
      Blur(n,c,h,w) +=! Across(n,c,clamp(h + r - 2, 0, H - 1),w) * G(r) where h in 0:H
      Y(n,c,h,w) = clamp(X(n,c,h,w) + 1.5 * (X(n,c,h,w) - Blur(n,c,h,w)), 0, 1) }"""

    def peer(x: Tensor, g: Tensor) -> Tensor:
        taps = g.expand(3, 1, 1, 5)
        blur = F.conv2d(F.conv2d(F.pad(x, (2, 2, 2, 2), "replicate"), taps, groups=3), taps.mT, groups=3)
        return (x + 1.5 * (x - blur)).clamp(0, 1)

    image = uniform(0, 1, torch.float32, *size((4, 3, 1080, 1920), (2, 3, 9, 12)))
    binomial = fixed([tap / 16 for tap in (1, 4, 6, 4, 1)], torch.float32)
    return Workload("unsharp_mask", "others", source, [image, binomial], peer)


def bilateral_filter() -> Workload:
    n, h, w = size((4, 1080, 1920), (2, 9, 12))
    source = """def f(float(N,H,W) X) -> (Y) {
      Weight(n,h,w,r,s) = exp(-((r - 2) * (r - 2) + (s - 2) * (s - 2)) / 4.5 - d * d / 0.02)
        where r in 0:5, s in 0:5, d = X(n,h + r,w + s) - X(n,h + 2,w + 2)
      Sum(n,h,w) +=! Weight(n,h,w,r,s) * X(n,h + r,w + s)
      Total(n,h,w) +=! Weight(n,h,w,r,s)
      Y(n,h,w) = Sum(n,h,w) / Total(n,h,w) }"""

    def peer(x: Tensor) -> Tensor:
        around, offset = x.unfold(1, 5, 1).unfold(2, 5, 1), torch.arange(-2, 3, device=x.device, dtype=x.dtype)
        apart = (around - x[:, 2:-2, 2:-2, None, None]).square()
        weight = (-(offset[:, None] ** 2 + offset**2) / 4.5 - apart / 0.02).exp()
        return (weight * around).sum((3, 4)) / weight.sum((3, 4))

    return Workload("bilateral_filter", "others", source, [uniform(0, 1, torch.float32, n, h, w)], peer)


def box_overlaps() -> Workload:
    """Intersection over union, for all pairs of boxes. A box is its two corners."""
    m, n = size((8192, 4096), (9, 7))
    source = """def f(float(M,4) A, float(N,4) B) -> (IoU) {
      AreaA(m) = (A(m,2) - A(m,0)) * (A(m,3) - A(m,1))
      AreaB(n) = (B(n,2) - B(n,0)) * (B(n,3) - B(n,1))
      Both(m,n) = max(min(A(m,2), B(n,2)) - max(A(m,0), B(n,0)), 0) * max(min(A(m,3), B(n,3)) - max(A(m,1), B(n,1)), 0)
      IoU(m,n) = Both(m,n) / (AreaA(m) + AreaB(n) - Both(m,n)) }"""

    def peer(a: Tensor, b: Tensor) -> Tensor:
        area_a, area_b = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b))
        sides = (torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])).clamp(min=0)
        both = sides[..., 0] * sides[..., 1]
        return both / (area_a[:, None] + area_b - both)

    inputs = [then(uniform(10, 300, torch.float32, k, 2, 2), lambda x: x.cumsum(1).flatten(1)) for k in (m, n)]
    return Workload("box_overlaps", "others", source, inputs, peer)


def stereo_cost_volume() -> Workload:
    n, c, h, w, shifts = size((4, 64, 136, 240, 48), (2, 4, 3, 10, 4))
    source = f"""def f(half(N,C,H,W) Left, half(N,C,H,W) Right) -> (half(N,{shifts},H,W) Cost) {{
      Cost(n,d,h,w) +=! Left(n,c,h,w) * Right(n,c,h,w - d) / C where w >= d }}"""

    def peer(left: Tensor, right: Tensor) -> Tensor:
        shifted = F.pad(right, (shifts - 1, 0)).unfold(3, w, 1).transpose(2, 3)
        return (left[:, :, None] * shifted).mean(1).flip(1)

    inputs = [normal(torch.float16, n, c, h, w)] * 2
    return Workload("stereo_cost_volume", "others", source, inputs, peer, 2 * n * c * h * w * shifts)


def squeeze_excite() -> Workload:
    n, c, side, r = size((128, 480, 28, 20), (3, 8, 5, 4))
    source = """def f(bfloat16(N,C,H,W) X, bfloat16(R,C) Down, bfloat16(C,R) Up) -> (Y) {
      Mean(n,c) +=! X(n,c,h,w) / (H * W)
      Hidden(n,r) +=! Mean(n,c) * Down(r,c)
      Gate(n,c) +=! max(Hidden(n,r), 0) * Up(c,r)
      Y(n,c,h,w) = X(n,c,h,w) * sigmoid(Gate(n,c)) }"""
    return Workload(
        "squeeze_excite", "others", source, [bf16(n, c, side, side), bf16(r, c), weights(bf16, c, r)],
        lambda x, down, up: x * F.linear(F.linear(x.mean((2, 3)), down).relu(), up).sigmoid()[..., None, None],
    )  # fmt: skip


def response_norm() -> Workload:
    """ConvNeXt V2's global response normalization, with the channels last."""
    n, side, c = size((64, 28, 768), (2, 5, 8))
    source = """def f(float(N,H,W,C) X, float(C) Gamma, float(C) Beta) -> (Y) {
      Square(n,c) +=! X(n,h,w,c) * X(n,h,w,c)
      Mean(n) +=! sqrt(Square(n,c)) / C
      Y(n,h,w,c) = Gamma(c) * X(n,h,w,c) * sqrt(Square(n,c)) / (Mean(n) + 1e-6) + Beta(c) + X(n,h,w,c) }"""

    def peer(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
        return gamma * (x * (norm / (norm.mean(-1, keepdim=True) + 1e-6))) + beta + x

    return Workload("response_norm", "others", source, [f32(n, side, side, c), gain(f32, c), f32(c)], peer)


WORKLOADS = [
    harris_corners(), unsharp_mask(), bilateral_filter(), box_overlaps(), stereo_cost_volume(), squeeze_excite(),
    response_norm(),
]  # fmt: skip
