"""Updates in place, and random numbers."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from workloads import Workload, bf16, distinct, f32, fixed, integers, uniform

from families.common import size


def philox(seed: Tensor, rows: int, columns: int) -> Tensor:
    """The language's `random(seed, row, column)`, for a seed of shape (1,) that is not negative."""
    low = 0xFFFFFFFF
    row, quad = torch.arange(rows, device=seed.device), torch.arange((columns + 3) // 4, device=seed.device)
    b, a = torch.meshgrid(row, quad, indexing="ij")
    c = d = torch.zeros_like(a)
    for i in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        keys = seed + i * 0x9E3779B9, (seed >> 32) + i * 0xBB67AE85
        a, b, c, d = ((q >> 32) ^ b ^ keys[0]) & low, q & low, ((p >> 32) ^ d ^ keys[1]) & low, p & low
    return (torch.stack((a, b, c, d), -1).flatten(1)[:, :columns] >> 8) * 2.0**-24


def adamw() -> Workload:
    n = size(4096 * 8192, 1003)
    source = """def f(inout float(N) P, bfloat16(N) G, inout float(N) M, inout float(N) V, inout int32 Step) {
      Step += 1
      M(i) = 0.9 * M(i) + 0.1 * float(G(i))
      V(i) = 0.95 * V(i) + 0.05 * float(G(i)) * G(i)
      P(i) -= 0.01 * (0.1 * P(i) + M(i) / (1 - pow(0.9, Step)) / (sqrt(V(i) / (1 - pow(0.95, Step))) + 1e-8)) }"""

    def peer(p: Tensor, g: Tensor, m: Tensor, v: Tensor, step: Tensor) -> None:
        g, count = g.to(p.dtype), step.add_(1).to(p.dtype)
        m.lerp_(g, 0.1)
        v.mul_(0.95).addcmul_(g, g, value=0.05)
        p.mul_(0.999).addcdiv_(m / (1 - 0.9**count), (v / (1 - 0.95**count)).sqrt() + 1e-8, value=-0.01)

    inputs = [f32(n, scale=0.02), bf16(n), f32(n), uniform(0.1, 1, torch.float32, n), fixed(6)]
    return Workload("adamw", "update", source, inputs, peer, bytes=26 * n, inout=(0, 2, 3, 4))


def cache_append() -> Workload:
    slots, t, g, d = size((65536, 4096, 8, 128), (20, 5, 2, 8))
    source = """def f(inout bfloat16(S,G,D) Keys, inout bfloat16(S,G,D) Values,
          bfloat16(T,G,D) K, bfloat16(T,G,D) V, int64(T) Slot) {
      Keys(Slot(t),g,d) = K(t,g,d)
      Values(Slot(t),g,d) = V(t,g,d) }"""

    def peer(keys: Tensor, values: Tensor, k: Tensor, v: Tensor, slot: Tensor) -> None:
        keys[slot], values[slot] = k, v

    inputs = [*[bf16(slots, g, d)] * 2, *[bf16(t, g, d)] * 2, distinct(slots, torch.int64, t)]
    return Workload("cache_append", "update", source, inputs, peer, bytes=8 * t * g * d, inout=(0, 1))


@triton.jit
def add_rms_norm_kernel(X: tl.tensor, R: tl.tensor, G: tl.tensor, N: tl.constexpr) -> None:
    n = tl.arange(0, N)
    at = tl.program_id(0) * N + n
    total = tl.load(X + at) + tl.load(R + at)
    tl.store(R + at, total)
    h = total.to(tl.float32)
    tl.store(X + at, h * tl.rsqrt(tl.sum(h * h) / N + 1e-6) * tl.load(G + n))


def add_rms_norm_in_place() -> Workload:
    m, n = size((8192, 4096), (9, 32))
    source = """def f<T>(inout T(...,N) X, inout T(...,N) Residual, T(N) G) {
      Residual(...,n) += X(...,n)
      Square(...) +=! float(Residual(...,n)) * Residual(...,n)
      X(...,n) = Residual(...,n) * rsqrt(Square(...) / N + 1e-6) * G(n) }"""

    def peer(x: Tensor, residual: Tensor, g: Tensor) -> None:
        x.copy_(F.rms_norm(residual.add_(x), g.shape, g, 1e-6))

    def expert(x: Tensor, residual: Tensor, g: Tensor) -> None:
        add_rms_norm_kernel[(m,)](x, residual, g, n, num_warps=8)

    inputs = [bf16(m, n), bf16(m, n), bf16(n)]
    return Workload("add_rms_norm_in_place", "update", source, inputs, peer, inout=(0, 1), expert=expert)


@triton.jit
def dropout_add_norm_kernel(
    X: tl.tensor, R: tl.tensor, G: tl.tensor, B: tl.tensor, Seed: tl.tensor, H: tl.tensor, Y: tl.tensor, N: tl.constexpr
) -> None:
    n = tl.arange(0, N)
    at = tl.program_id(0) * N + n
    quad = tl.arange(0, N // 4).to(tl.uint32)
    a, b, c, d = tl.philox(tl.load(Seed), quad, 0 * quad + tl.program_id(0), 0 * quad, 0 * quad)
    keep = (tl.interleave(tl.interleave(a, c), tl.interleave(b, d)) >> 8) >= 1677722  # 0.1 * 2**24, rounded up
    h = tl.where(keep, tl.load(X + at).to(tl.float32) * (1 / 0.9), 0) + tl.load(R + at)
    tl.store(H + at, h)
    h -= tl.sum(h) / N
    tl.store(Y + at, h * tl.rsqrt(tl.sum(h * h) / N + 1e-5) * tl.load(G + n) + tl.load(B + n))


def dropout_add_norm() -> Workload:
    m, n = size((16384, 2048), (9, 32))
    source = """def f(bfloat16(M,N) X, bfloat16(M,N) R, bfloat16(N) G, bfloat16(N) B, int64(1) Seed) -> (H, Y) {
      H(m,n) = (random(Seed(0), m, n) < 0.1 ? 0 : X(m,n) / 0.9) + R(m,n)
      Mean(m) +=! float(H(m,n)) / N
      Var(m) +=! (H(m,n) - Mean(m)) * (H(m,n) - Mean(m)) / N
      Y(m,n) = bfloat16((H(m,n) - Mean(m)) * rsqrt(Var(m) + 1e-5) * G(n) + B(n)) }"""

    def peer(x: Tensor, r: Tensor, g: Tensor, b: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        h = F.dropout(x, 0.1) + r
        return h, F.layer_norm(h, g.shape, g, b)

    def reference(x: Tensor, r: Tensor, g: Tensor, b: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        h = torch.where(philox(seed, m, n) < 0.1, 0, x / 0.9) + r
        return h, F.layer_norm(h, g.shape, g, b)

    def expert(x: Tensor, r: Tensor, g: Tensor, b: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        h, y = torch.empty_like(x), torch.empty_like(x)
        dropout_add_norm_kernel[(m,)](x, r, g, b, seed, h, y, n)
        return h, y

    inputs = [bf16(m, n), bf16(m, n), bf16(n), bf16(n), integers(0, 2**62, torch.int64, 1)]
    return Workload("dropout_add_norm", "update", source, inputs, peer, reference=reference, expert=expert)


WORKLOADS = [adamw(), cache_append(), add_rms_norm_in_place(), dropout_add_norm()]
