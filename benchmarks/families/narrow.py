"""Narrow types, and one wide one."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor
from workloads import Workload, bf16, integers, normal, uniform

from families.common import size, tuned

FP8 = torch.float8_e4m3fn


@tuned("ROWS", (32, 2, 4), (64, 4, 3), (64, 4, 6), (128, 8, 4))
@triton.jit
def int4_kernel(
    X: tl.tensor,
    W: tl.tensor,
    Scale: tl.tensor,
    Y: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The weights are the left operand. A code put into the last bits of bfloat16(128) needs no conversion."""
    n, m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, M)
    total = tl.zeros((ROWS, M), tl.float32)
    for group in range(K // GROUP):
        pair = tl.load(W + n * (K // 2) + group * (GROUP // 2) + tl.arange(0, GROUP // 2)).to(tl.uint16)
        code = (tl.interleave(pair & 15, pair >> 4) | 0x4300).to(tl.bfloat16, bitcast=True) - 136
        x = tl.load(X + m * K + group * GROUP + tl.arange(0, GROUP)[:, None])
        total += tl.dot(code, x) * tl.load(Scale + n * (K // GROUP) + group)
    tl.store(Y + m * N + n, total)


def int4_gemm() -> Workload:
    m, k, n, group = size((16, 4096, 14336, 128), (16, 128, 128, 32))
    source = f"""def f(bfloat16(M,K) X, uint8(N,K / 2) W, bfloat16(N,K / {group}) Scale) -> (Y) {{
      Weight(n,k) = ((W(n,k / 2) >> 4 * (k % 2) & 15) - 8) * Scale(n,k / {group})
      Y(m,n) +=! X(m,k) * Weight(n,k) }}"""

    def peer(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        code = torch.stack((w & 15, w >> 4), -1).view(n, -1, group).to(x.dtype)
        return x @ ((code - 8) * scale[..., None]).view(n, k).T

    def expert(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        y = x.new_empty(m, n)
        int4_kernel[lambda tile: (n // tile["ROWS"],)](x, w, scale, y, m, n, k, group)
        return y

    inputs = [bf16(m, k), integers(0, 256, torch.uint8, n, k // 2), bf16(n, k // group, scale=0.01)]
    return Workload("int4_gemm", "narrow", source, inputs, peer, 2 * m * n * k, expert=expert)


@triton.jit
def int8_kernel(
    X: tl.tensor_descriptor,
    W: tl.tensor_descriptor,
    Sx: tl.tensor,
    Sw: tl.tensor,
    Y: tl.tensor_descriptor,
    K: tl.constexpr,
) -> None:
    m, n = tl.program_id(0) * 128, tl.program_id(1) * 256
    total = tl.zeros((128, 256), tl.int32)
    for k in range(0, K, 128):
        total = tl.dot(X.load([m, k]), W.load([n, k]).T, total, out_dtype=tl.int32)
    y = total.to(tl.float32) * tl.load(Sx + m + tl.arange(0, 128))[:, None] * tl.load(Sw + n + tl.arange(0, 256))
    Y.store([m, n], y.to(tl.bfloat16))


def int8_gemm() -> Workload:
    m, k, n = size((4096, 4096, 4096), (24, 64, 16))
    source = """def f(int8(M,K) X, int8(N,K) W, float(M) Sx, float(N) Sw) -> (Y) {
      Sum(m,n) +=! int32(X(m,k)) * W(n,k)
      Y(m,n) = bfloat16(Sum(m,n) * Sx(m) * Sw(n)) }"""

    def expert(x: Tensor, w: Tensor, sx: Tensor, sw: Tensor) -> Tensor:
        y, tiled = x.new_empty(m, n, dtype=torch.bfloat16), TensorDescriptor.from_tensor
        launch = int8_kernel[(m // 128, n // 256)]
        launch(tiled(x, [128, 128]), tiled(w, [256, 128]), sx, sw, tiled(y, [128, 256]), k, num_warps=8, num_stages=4)
        return y

    inputs = [integers(-127, 128, torch.int8, rows, k) for rows in (m, n)]
    return Workload(
        "int8_gemm", "narrow", source, inputs + [uniform(0.005, 0.02, torch.float32, rows) for rows in (m, n)],
        lambda x, w, sx, sw: (torch._int_mm(x, w.T) * sx[:, None] * sw).bfloat16(), 2 * m * n * k,
        dtype=torch.int8, expert=expert,
    )  # fmt: skip


def fp8_gemm() -> Workload:
    m, k, n = size((4096, 4096, 4096), (16, 64, 32))
    source = """def f(float8_e4m3(M,K) X, float8_e4m3(N,K) W, float(M) Sx, float(N) Sw) -> (Y) {
      Sum(m,n) +=! X(m,k) * W(n,k)
      Y(m,n) = bfloat16(Sum(m,n) * Sx(m) * Sw(n)) }"""
    return Workload(
        "fp8_gemm", "narrow", source,
        [normal(FP8, m, k), normal(FP8, n, k), *(uniform(0.5, 1, torch.float32, rows) for rows in (m, n))],
        lambda x, w, sx, sw: ((x.bfloat16() @ w.bfloat16().T) * sx[:, None] * sw).bfloat16(), 2 * m * n * k, dtype=FP8,
        expert=lambda x, w, sx, sw: torch._scaled_mm(x, w.T, sx[:, None], sw[None], out_dtype=torch.bfloat16),
    )  # fmt: skip


@tuned("", (8, 1), (16, 1), (32, 1))
@triton.jit
def swiglu_fp8_kernel(X: tl.tensor, Code: tl.tensor, Scale: tl.tensor, N: tl.constexpr, PADDED: tl.constexpr) -> None:
    m, n = tl.program_id(0), tl.arange(0, PADDED)
    gate = tl.load(X + 2 * m * N + n, n < N, 0).to(tl.float32)
    h = gate * tl.sigmoid(gate) * tl.load(X + (2 * m + 1) * N + n, n < N, 0)
    scale = tl.maximum(tl.max(tl.abs(h)), 1e-10) / 448
    tl.store(Code + m * N + n, h * (1 / scale), n < N)
    tl.store(Scale + m, scale)


def swiglu_fp8() -> Workload:
    m, n = size((4096, 14336), (5, 48))
    source = """def silu(float x) -> (y) { y = x * sigmoid(x) }
    def f(bfloat16(M,2 * N) X) -> (Code, Scale) {
      H(m,n) = silu(X(m,n)) * X(m,N + n)
      Top(m) max=! abs(H(m,n))
      Scale(m) = max(Top(m), 1e-10) / 448
      Code(m,n) = float8_e4m3(H(m,n) / Scale(m)) }"""

    def peer(x: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = x.float().chunk(2, -1)
        h = F.silu(gate) * up
        scale = h.abs().amax(-1).clamp(min=1e-10) / 448
        return (h / scale[:, None]).to(FP8), scale

    def expert(x: Tensor) -> tuple[Tensor, Tensor]:
        code, scale = x.new_empty(m, n, dtype=FP8), x.new_empty(m, dtype=torch.float32)
        swiglu_fp8_kernel[(m,)](x, code, scale, n, triton.next_power_of_2(n))
        return code, scale

    return Workload("swiglu_fp8", "narrow", source, [bf16(m, 2 * n)], peer, bytes=5 * m * n, expert=expert)


@triton.jit
def hamming_kernel(X: tl.tensor, Y: tl.tensor, Distance: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> None:
    m, n = tl.program_id(1) * 64 + tl.arange(0, 64)[:, None], tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros((64, 128), tl.int32)
    for w in tl.static_range(W):
        total += tl.extra.cuda.libdevice.popc(tl.load(X + m * W + w) ^ tl.load(Y + n * W + w))
    tl.store(Distance + m * N + n, total)


def hamming_distance() -> Workload:
    """Codes of 256 bits. PyTorch has no popcount, so its peer multiplies signs on the tensor cores."""
    m, n, words = size((8192, 8192, 8), (24, 16, 2))
    source = """def f(int32(M,W) X, int32(N,W) Y) -> (Distance) { Distance(m,n) +=! popcount(xor(X(m,w), Y(n,w))) }"""

    def peer(x: Tensor, y: Tensor) -> Tensor:
        bit = torch.arange(32, device=x.device, dtype=x.dtype)
        a, b = ((2 * (z[..., None] >> bit & 1) - 1).flatten(1).to(torch.int8) for z in (x, y))
        return (32 * words - torch._int_mm(a, b.T)) >> 1

    def expert(x: Tensor, y: Tensor) -> Tensor:
        distance = x.new_empty(m, n)
        hamming_kernel[(n // 128, m // 64)](x, y, distance, n, words)
        return distance

    inputs = [integers(-(2**31), 2**31, torch.int32, rows, words) for rows in (m, n)]
    flops = 64 * m * n * words
    return Workload(
        "hamming_distance", "narrow", source, inputs, peer, flops, 4 * m * n, dtype=torch.int8, expert=expert
    )


def dgemm() -> Workload:
    n = size(4096, 20)
    source = "def f(double(M,K) A, double(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }"
    return Workload("dgemm", "narrow", source, [normal(torch.float64, n, n)] * 2, lambda a, b: a @ b, 2 * n**3)


WORKLOADS = [int4_gemm(), int8_gemm(), fp8_gemm(), swiglu_fp8(), hamming_distance(), dgemm()]
