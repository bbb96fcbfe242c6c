"""Near neighbours of the project's own benchmarks: the same kinds of operator, as other people write and size them.

Run them with measure.py --workloads=benchmarks/neighbours.py. SMALL=1 makes all sizes tiny.
"""

from __future__ import annotations

from dataclasses import replace

import torch
import torch.nn.functional as F
from families.common import Normal, size
from torch import Tensor
from workloads import Maker, Workload, bf16, f32, integers, normal


def n(full: int, small: int = 6) -> int:
    return size(full, small)


def f64(*shape: int) -> Maker:
    return normal(torch.float64, *shape)


def f16(*shape: int, scale: float = 1.0) -> Maker:
    return normal(torch.float16, *shape, scale=scale)


def trained(workload: Workload, seed: Maker) -> Workload:
    name, inputs = f"{workload.name}_training", [*workload.inputs, seed]
    return replace(workload, name=name, family="near-training", inputs=inputs, flops=3 * workload.flops, trains=True)


def linear(name: str, m: int, k: int, o: int, make: Normal = bf16, kind: str = "bfloat16") -> Workload:
    source = f"""def f({kind}(M,K) X, {kind}(N,K) W, {kind}(N) B) -> (Y) {{
      Y(m,n) +=! X(m,k) * W(n,k)
      Y(m,n) += B(n) }}"""
    m, k, o = n(m), n(k, 16), n(o)
    return Workload(name, "near", source, [make(m, k), make(o, k), make(o)], F.linear, 2 * m * k * o)


def attention(name: str, b: int, h: int, s: int, d: int, body: str) -> Workload:
    b, h, s = n(b, 1), n(h, 2), n(s, 20)
    source = f"def f(bfloat16(B,S,H,D) Q, bfloat16(B,S,H,D) K, bfloat16(B,S,H,D) V) -> (O) {{ {body} }}"

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)

    return Workload(name, "near", source, [bf16(b, s, h, d)] * 3, peer, 4 * b * h * s * s * d)


PLAIN = """A(b,h,i,j) +=! float(Q(b,i,h,d)) * float(K(b,j,h,d)) / sqrt(D)
  M(b,h,i) max=! A(b,h,i,j)
  E(b,h,i,j) = exp(A(b,h,i,j) - M(b,h,i))
  Z(b,h,i) +=! E(b,h,i,j)
  R(b,i,h,d) +=! E(b,h,i,j) * V(b,j,h,d)
  O(b,i,h,d) = bfloat16(R(b,i,h,d) / Z(b,h,i))"""
UNCAST = """A(b,h,i,j) +=! Q(b,i,h,d) * K(b,j,h,d)
  A(b,h,i,j) = A(b,h,i,j) * rsqrt(D)
  M(b,h,i) max=! A(b,h,i,j)
  E(b,h,i,j) = exp(A(b,h,i,j) - M(b,h,i))
  Z(b,h,i) +=! E(b,h,i,j)
  P(b,h,i,j) = E(b,h,i,j) / Z(b,h,i)
  O(b,i,h,d) +=! P(b,h,i,j) * V(b,j,h,d)"""

# fmt: off
rms = Workload(
    "rms_norm", "near",
    """def f(bfloat16(M,N) X, bfloat16(N) W) -> (Y) {
      S(m) +=! float(X(m,n)) * float(X(m,n))
      Y(m,n) = bfloat16(X(m,n) * rsqrt(S(m) / N + 1e-6) * W(n)) }""",
    [bf16(n(16384), n(4096)), bf16(n(4096))], lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
)
mlp = Workload(
    "mlp", "near",
    """def f(bfloat16(M,K) X, bfloat16(N,K) U, bfloat16(K,N) D) -> (Y) {
      H(m,n) +=! X(m,k) * U(n,k)
      G(m,n) = H(m,n) / (1 + exp(-H(m,n)))
      Y(m,k) +=! G(m,n) * D(k,n) }""",
    [bf16(n(8192), n(768)), bf16(n(3072), n(768), scale=0.04), bf16(n(768), n(3072), scale=0.02)],
    lambda x, u, d: F.silu(x @ u.T) @ d.T, 4 * 8192 * 768 * 3072,
)
batch_norm = Workload(
    "batch_norm_affine", "near",
    """def f(float(N,C,H,W) X, float(C) G, float(C) B) -> (Y) {
      Mu(c) +=! X(n,c,h,w) / (N * H * W)
      V(c) +=! (X(n,c,h,w) - Mu(c)) * (X(n,c,h,w) - Mu(c)) / (N * H * W)
      Y(n,c,h,w) = (X(n,c,h,w) - Mu(c)) * rsqrt(V(c) + 1e-5) * G(c) + B(c) }""",
    [f32(n(64), n(256), n(28), n(28)), f32(n(256)), f32(n(256))], lambda x, g, b: F.batch_norm(x, None, None, g, b, True),
)
pool = Workload(
    "max_pool_2", "near", "def f(float(N,C,H,W) X) -> (Y) { Y(n,c,h,w) max=! X(n,c,2*h + r,2*w + s) where r in 0:2, s in 0:2 }",
    [f32(n(32), n(64), n(112), n(112))], lambda x: F.max_pool2d(x, 2),
)
vit = attention("attention_vit", 64, 12, 197, 64, PLAIN)
embedding = Workload(
    "embedding", "near", "def f(bfloat16(V,D) T, int64(B,S) I) -> (Y) { Y(b,s,d) = T(I(b,s),d) }",
    [bf16(n(50257), n(768)), integers(0, n(50257), torch.int64, n(16), n(1024))], lambda t, i: F.embedding(i, t), bytes=16 * 1024 * 768 * 4,
)

WORKLOADS = [
    linear("linear_bias", 8192, 768, 3072),
    linear("linear_vocabulary", 2048, 768, 50257),
    linear("linear_small", 128, 768, 768),
    linear("linear_decoding", 8, 4096, 14336),
    linear("linear_half", 3000, 1280, 5120, f16, "half"),
    linear("linear_double", 2048, 2048, 2048, f64, "double"),
    vit,
    attention("attention_80", 2, 16, 4096, 80, PLAIN),
    attention("attention_windows", 2048, 4, 49, 32, PLAIN),
    attention("attention_uncast", 4, 16, 2048, 64, UNCAST),
    Workload(
        "attention_with_scale", "near",
        """def f(bfloat16(B,H,S,D) Q, bfloat16(B,H,S,D) K, bfloat16(B,H,S,D) V, float(H) T) -> (O) {
          A(b,h,i,j) +=! float(Q(b,h,i,d)) * float(K(b,h,j,d))
          M(b,h,i) max=! A(b,h,i,j)
          E(b,h,i,j) = exp((A(b,h,i,j) - M(b,h,i)) * fabs(T(h)))
          Z(b,h,i) +=! E(b,h,i,j)
          R(b,h,i,d) +=! E(b,h,i,j) * V(b,h,j,d)
          O(b,h,i,d) = bfloat16(R(b,h,i,d) / Z(b,h,i)) }""",
        [*[bf16(n(4, 1), n(16, 2), n(2048, 20), 64)] * 3, f32(n(16, 2), scale=0.1)],
        lambda q, k, v, t: F.scaled_dot_product_attention((q * t.abs()[:, None, None]).to(q.dtype), k, v, scale=1.0), 4 * 64 * 2048 * 2048 * 64,
    ),
    Workload(
        "linear_norm", "near",
        """def f(bfloat16(M,K) X, bfloat16(N,K) W, bfloat16(M,N) R) -> (Y) {
          T(m,n) +=! float(X(m,k)) * float(W(n,k))
          U(m,n) = T(m,n) + R(m,n)
          Mu(m) +=! U(m,n) / N
          V(m) +=! (U(m,n) - Mu(m)) * (U(m,n) - Mu(m)) / N
          Y(m,n) = bfloat16((U(m,n) - Mu(m)) * rsqrt(V(m) + 1e-5)) }""",
        [bf16(n(16384), n(768)), bf16(n(768), n(768), scale=0.04), bf16(n(16384), n(768))],
        lambda x, w, r: F.layer_norm(x @ w.T + r, w.shape[:1]), 2 * 16384 * 768 * 768,
    ),
    Workload(
        "causal_product", "near",
        "def f(bfloat16(M,M) L, bfloat16(M,N) X) -> (Y) { Y(i,n) +=! j <= i ? L(i,j) * X(j,n) : 0 where i in 0:M, j in 0:M, n in 0:N }",
        [bf16(n(4096), n(4096)), bf16(n(4096), n(4096))], lambda a, x: a.tril() @ x, 4096**3,
    ),
    Workload(
        "bilinear_resize", "near",
        """def f(float(N,C,H,W) X) -> (Y) {
          Y(n,c,h,w) = (1 - a) * ((1 - b) * X(n,c,t,l) + b * X(n,c,t,min(l + 1, W - 1)))
            + a * ((1 - b) * X(n,c,min(t + 1, H - 1),l) + b * X(n,c,min(t + 1, H - 1),min(l + 1, W - 1)))
            where y = max((h + 0.5) / 2 - 0.5, 0.0), x = max((w + 0.5) / 2 - 0.5, 0.0), t = int32(y), l = int32(x),
              a = y - t, b = x - l, h in 0:2 * H, w in 0:2 * W }""",
        [f32(n(16), n(64), n(96), n(96))], lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    ),
    Workload(
        "batched_tiny", "near", "def f(float(B,I,K) X, float(B,K,J) W) -> (Y) { Y(b,i,j) +=! X(b,i,k) * W(b,k,j) }",
        [f32(n(2000000), 3, 3), f32(n(2000000), 3, 3)], lambda x, w: (x[..., None] * w[:, None]).sum(2),
    ),
    rms, mlp, embedding,
    trained(rms, bf16(n(16384), n(4096))),
    trained(mlp, bf16(n(8192), n(768))),
    trained(batch_norm, f32(n(64), n(256), n(28), n(28))),
    trained(pool, f32(n(32), n(64), n(56, 3), n(56, 3))),
    trained(vit, bf16(n(64, 1), n(197, 20), n(12, 2), 64)),
    trained(embedding, bf16(n(16), n(1024), n(768))),
]
