"""Transformers and other language models, for others.py."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Workload, bf16, f32, integers, normal

from families.common import gain, size, weights


def attention_without_maximum() -> Workload:
    b, h, s, d = size((4, 16, 2048, 64), (2, 2, 20, 16))
    source = """def f(bfloat16(B,H,S,D) Q, bfloat16(B,H,S,D) K, bfloat16(B,H,S,D) V) -> (O) {
      Score(b,h,i,j) +=! float(Q(b,h,i,d)) * K(b,h,j,d)
      E(b,h,i,j) = exp(Score(b,h,i,j) / sqrt(D))
      Z(b,h,i) +=! E(b,h,i,j)
      Sum(b,h,i,d) +=! E(b,h,i,j) * V(b,h,j,d)
      O(b,h,i,d) = bfloat16(Sum(b,h,i,d) / Z(b,h,i)) }"""
    return Workload(
        "attention_without_maximum", "others", source, [bf16(b, h, s, d)] * 3,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v), 4 * b * h * s * s * d,
    )  # fmt: skip


def attention_577() -> Workload:
    """ViT-L/14 at 336 pixels, read from the result of one projection."""
    b, s, h, d = size((32, 577, 16, 64), (2, 17, 2, 16))
    source = """def f(half(B,S,3,H,D) QKV) -> (half(B,S,H,D) O) {
      Score(b,h,i,j) +=! float(QKV(b,i,0,h,d)) * QKV(b,j,1,h,d) * rsqrt(D)
      Top(b,h,i) max=! Score(b,h,i,j)
      E(b,h,i,j) = exp(Score(b,h,i,j) - Top(b,h,i))
      Z(b,h,i) +=! E(b,h,i,j)
      O(b,i,h,d) +=! E(b,h,i,j) / Z(b,h,i) * QKV(b,j,2,h,d) }"""
    return Workload(
        "attention_577", "others", source, [normal(torch.float16, b, s, 3, h, d)],
        lambda qkv: F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2), 4 * b * h * s * s * d,
    )  # fmt: skip


def linear_activations() -> Workload:
    m, k, n = size((4096, 1024, 4096), (6, 24, 20))
    source = """def f(float(M,K) X, float(N,K) W, float(N) B) -> (Y) {
      Sum(m,n) +=! X(m,k) * W(n,k)
      T(m,n) = Sum(m,n) + B(n)
      Swish(m,n) = T(m,n) * sigmoid(T(m,n))
      Squashed(m,n) = tanh(Swish(m,n))
      Gelu(m,n) = 0.5 * Squashed(m,n) * (1 + erf(Squashed(m,n) / sqrt(2)))
      Y(m,n) = clamp(Gelu(m,n), -0.5, 0.5) }"""
    return Workload(
        "linear_activations", "others", source, [f32(m, k), weights(f32, n, k), f32(n)],
        lambda x, w, b: F.hardtanh(F.gelu(F.silu(F.linear(x, w, b)).tanh()), -0.5, 0.5), 2 * m * k * n,
    )  # fmt: skip


def bert_embeddings() -> Workload:
    b, s, d, words = size((64, 512, 768, 30522), (2, 5, 16, 30))
    source = """def f(bfloat16(V,D) Word, bfloat16(S,D) Place, bfloat16(2,D) Segment, int64(B,S) Token, int64(B,S) Kind,
        bfloat16(D) Gamma, bfloat16(D) Beta) -> (Y) {
      X(b,s,d) = float(Word(Token(b,s),d)) + Place(s,d) + Segment(Kind(b,s),d)
      Mean(b,s) +=! X(b,s,d) / D
      Var(b,s) +=! e * e / D where e = X(b,s,d) - Mean(b,s)
      Y(b,s,d) = bfloat16((X(b,s,d) - Mean(b,s)) * rsqrt(Var(b,s) + 1e-12) * Gamma(d) + Beta(d)) }"""

    def peer(word: Tensor, place: Tensor, segment: Tensor, token: Tensor, kind: Tensor, *affine: Tensor) -> Tensor:
        return F.layer_norm(F.embedding(token, word) + place + F.embedding(kind, segment), (d,), *affine, 1e-12)

    tokens = [integers(0, count, torch.int64, b, s) for count in (words, 2)]
    inputs = [bf16(words, d), bf16(s, d), bf16(2, d), *tokens, gain(bf16, d), bf16(d)]
    return Workload("bert_embeddings", "others", source, inputs, peer)


def short_convolution() -> Workload:
    """The causal depthwise convolution before a Mamba layer's scan, with the channels last."""
    b, t, d = size((8, 2048, 4096), (2, 9, 8))
    source = """def f(bfloat16(B,T,D) X, bfloat16(D,4) K, bfloat16(D) Bias) -> (Y) {
      Sum(b,t,d) +=! float(X(b,t + r - 3,d)) * K(d,r) where t in 0:T, t + r >= 3
      Y(b,t,d) = bfloat16(z * sigmoid(z)) where z = Sum(b,t,d) + Bias(d) }"""
    return Workload(
        "short_convolution", "others", source, [bf16(b, t, d), weights(bf16, d, 4), bf16(d)],
        lambda x, k, bias: F.silu(F.conv1d(x.mT, k[:, None], bias, padding=3, groups=d)[..., :t]).mT,
    )  # fmt: skip


def late_interaction() -> Workload:
    """ColBERT's score of each query against each passage."""
    q, i, p, j, d = size((32, 32, 1024, 180, 128), (2, 4, 5, 9, 16))
    source = """def f(half(Q,I,D) Query, half(P,J,D) Passage) -> (Score) {
      Similar(q,p,i,j) +=! Query(q,i,d) * Passage(p,j,d)
      Best(q,p,i) max=! Similar(q,p,i,j)
      Score(q,p) +=! Best(q,p,i) }"""
    return Workload(
        "late_interaction", "others", source, [normal(torch.float16, *rows, d, scale=d**-0.5) for rows in ((q, i), (p, j))],
        lambda query, passage: torch.einsum("qid,pjd->qpij", query, passage).amax(3).sum(2), 2 * q * i * p * j * d,
    )  # fmt: skip


WORKLOADS = [
    attention_without_maximum(), attention_577(), linear_activations(), bert_embeddings(), short_convolution(),
    late_interaction(),
]  # fmt: skip
