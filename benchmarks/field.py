"""Operators that people write by hand in CUDA or Triton today: measure.py --workloads=field.py

Each is written as a user would first write it. `flops` and `bytes` are what a perfect kernel needs. Where PyTorch has no
good kernel, the expert is a short one in Triton. SMALL=1 makes all sizes tiny.
"""

# mypy: allow-untyped-decorators

from __future__ import annotations

import functools
import itertools
import os
import random
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from workloads import Workload, bf16, distinct, f32, fixed, integers, normal, uniform

T = TypeVar("T")
SPECIAL = 16  # an exponential takes as long as this many float operations


def size(full: T, small: T) -> T:
    return small if os.environ.get("SMALL") == "1" else full


def pieces(total: int, count: int) -> list[int]:
    """Uneven lengths, none 0, that add up to `total`."""
    cuts = [0, *sorted(random.Random(1).sample(range(1, total), count - 1)), total]
    return [b - a for a, b in itertools.pairwise(cuts)]


def starts(lengths: list[int]) -> list[int]:
    return [0, *itertools.accumulate(lengths)]


def owners(lengths: list[int]) -> list[int]:
    return [i for i, length in enumerate(lengths) for _ in range(length)]


def native(x: Tensor) -> bool:
    """Whether this is a timed call on a GPU, and not the reference in a wider type."""
    return bool(x.is_cuda and x.itemsize == 2)


@torch.compiler.disable(recursive=False)
def iterate(step: Callable[..., T], state: T, items: Iterable[Any]) -> list[T]:
    """The state after each step. torch.compile compiles the step once, and does not unroll the loop."""
    states = []
    for item in items:
        state = step(state, item)
        states.append(state)
    return states


@torch.compiler.disable(recursive=False)
def fold(step: Callable[..., T], state: T, items: Iterable[Any]) -> T:
    """The last state of `iterate`."""
    for item in items:
        state = step(state, item)
    return state


def tuned(names: str, *choices: tuple[int, ...]) -> Any:
    """Lets Triton take the fastest choice. Each has a value for every name, and then the numbers of warps and stages."""
    configs = [triton.Config(dict(zip(names.split(), sizes)), warps, stages) for *sizes, warps, stages in choices]
    return triton.autotune(configs, key=[])


# ---- Updates in place, and random numbers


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


# ---- Conditions and variable ranges. A plain peer may know the lengths on the host.


def grouped_gemm() -> Workload:
    m, k, n, e = size((8192, 2048, 768, 32), (40, 32, 16, 4))
    lengths = pieces(m, e)
    source = """def f(bfloat16(M,K) X, bfloat16(E,N,K) W, int32(E + 1) Start) -> (Y) {
      Y(m,n) +=! X(m,k) * W(e,n,k) where m in Start(e):Start(e + 1) }"""
    return Workload(
        "grouped_gemm", "ragged", source, [bf16(m, k), bf16(e, n, k, scale=0.02), fixed(starts(lengths))],
        lambda x, w, _: torch.cat([rows @ weight.T for rows, weight in zip(x.split(lengths), w.unbind())]), 2 * m * n * k,
        expert=lambda x, w, start: F.grouped_mm(x, w.mT, offs=start[1:]),
    )  # fmt: skip


def grouped_gemm_by_row() -> Workload:
    """The rows are sorted by expert, which the program does not say."""
    m, k, n, e = size((8192, 2048, 768, 32), (40, 32, 16, 4))
    source = (
        "def f(bfloat16(M,K) X, bfloat16(E,N,K) W, int32(M) Expert) -> (Y) { Y(m,n) +=! X(m,k) * W(Expert(m),n,k) }"
    )

    def expert(x: Tensor, w: Tensor, owner: Tensor) -> Tensor:
        experts = torch.arange(e, device=x.device, dtype=owner.dtype)
        return F.grouped_mm(x, w.mT, offs=torch.searchsorted(owner, experts, right=True, out_int32=True))

    inputs = [bf16(m, k), bf16(e, n, k, scale=0.02), fixed(owners(pieces(m, e)))]
    return Workload("grouped_gemm_by_row", "ragged", source, inputs, grouped_gemm().peer, 2 * m * n * k, expert=expert)


def grouped_weight_gradient() -> Workload:
    m, k, n, e = size((8192, 2048, 768, 32), (40, 32, 16, 4))
    lengths = pieces(m, e)
    source = """def f(bfloat16(M,N) dY, bfloat16(M,K) X, int32(E + 1) Start) -> (dW) {
      dW(e,n,k) +=! dY(m,n) * X(m,k) where m in Start(e):Start(e + 1) }"""
    return Workload(
        "grouped_weight_gradient", "ragged", source, [bf16(m, n), bf16(m, k), fixed(starts(lengths))],
        lambda dy, x, _: torch.stack([a.T @ b for a, b in zip(dy.split(lengths), x.split(lengths))]), 2 * m * n * k,
        expert=lambda dy, x, start: F.grouped_mm(dy.T, x, offs=start[1:]),
    )  # fmt: skip


@tuned("STEP", (32, 2, 3), (64, 4, 2), (64, 4, 3), (128, 4, 2))
@triton.jit
def decode_part_kernel(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Table: tl.tensor,
    Length: tl.tensor,
    Mix: tl.tensor,
    LogSum: tl.tensor,
    H: tl.constexpr,
    G: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    PAGES: tl.constexpr,
    PART: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """The heads that share keys, against one part of one sequence."""
    g, part, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    end = tl.minimum(tl.load(Length + b), (part + 1) * PART)
    if part * PART < end:
        member, d = tl.arange(0, 16), tl.arange(0, D)
        head, real = b * H + g * (H // G) + member, member < H // G
        q = tl.load(Q + head[:, None] * D + d, real[:, None], 0)
        top, z = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32)
        mix = tl.zeros((16, D), tl.float32)
        for first in range(part * PART, end, STEP):
            j = first + tl.arange(0, STEP)
            token = tl.load(Table + b * PAGES + j // PAGE, j < end, 0) * PAGE + j % PAGE
            at = (token[:, None] * G + g) * D + d
            score = tl.where(j < end, tl.dot(q, tl.load(K + at).T) * D**-0.5, -1e30)
            higher = tl.maximum(top, tl.max(score, 1))
            e, shrink = tl.exp(score - higher[:, None]), tl.exp(top - higher)
            mix = tl.dot(e.to(q.dtype), tl.load(V + at), mix * shrink[:, None])
            top, z = higher, z * shrink + tl.sum(e, 1)
        slot = head * tl.num_programs(1) + part
        tl.store(Mix + slot[:, None] * D + d, mix / z[:, None], real[:, None])
        tl.store(LogSum + slot, top + tl.log(z), real)


@triton.jit
def decode_join_kernel(
    Length: tl.tensor,
    Mix: tl.tensor,
    LogSum: tl.tensor,
    Out: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    PART: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    head, part, d = tl.program_id(0), tl.arange(0, PARTS), tl.arange(0, D)
    slot, used = head * PARTS + part, part * PART < tl.load(Length + head // H)
    log_sum = tl.load(LogSum + slot, used, -1e30)
    weight = tl.exp(log_sum - tl.max(log_sum))
    mix = tl.load(Mix + slot[:, None] * D + d, used[:, None], 0)
    tl.store(Out + head * D + d, tl.sum(mix * weight[:, None], 0) / tl.sum(weight))


def split_decoding(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor, part: int = 256) -> Tensor:
    (b, h, d), (_, page, g, _), pages = q.shape, k.shape, table.shape[1]
    parts = triton.next_power_of_2(triton.cdiv(page * pages, part))
    mix, log_sum = (q.new_empty(b * h * parts, width, dtype=torch.float32) for width in (d, 1))
    out = torch.empty_like(q)
    decode_part_kernel[(g, parts, b)](q, k, v, table, length, mix, log_sum, h, g, d, page, pages, part)
    decode_join_kernel[(b * h,)](length, mix, log_sum, out, h, d, part, parts)
    return out


def paged_decoding() -> Workload:
    b, h, g, d, page, pages = size((32, 32, 8, 128, 16, 256), (3, 4, 2, 16, 4, 5))
    draw = random.Random(2)
    lengths = [page * pages] + [1 + int((page * pages - 1) * draw.random() ** 3) for _ in range(b - 1)]
    source = """def f(bfloat16(B,H,D) Q, bfloat16(N,P,G,D) K, bfloat16(N,P,G,D) V, int32(B,M) Table, int32(B) Length) -> (O) {
      Score(b,h,j) +=! float(Q(b,h,d)) * K(Table(b,j / P),j % P,h / (H / G),d) where j in 0:M * P, j < Length(b)
      Top(b,h) max=! Score(b,h,j) where j < Length(b)
      E(b,h,j) = exp((Score(b,h,j) - Top(b,h)) * rsqrt(D)) where j < Length(b)
      Z(b,h) +=! E(b,h,j)
      O(b,h,d) +=! bfloat16(E(b,h,j) / Z(b,h)) * V(Table(b,j / P),j % P,h / (H / G),d) where j < Length(b) }"""

    def peer(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor) -> Tensor:
        keys, values = (pool[table].flatten(1, 2).transpose(1, 2) for pool in (k, v))
        live = torch.arange(page * pages, device=q.device) < length[:, None]
        return F.scaled_dot_product_attention(q.view(b, g, -1, d), keys, values, live[:, None, None]).reshape(b, h, d)

    inputs = [
        bf16(b, h, d),
        *[bf16(b * pages, page, g, d)] * 2,
        distinct(b * pages, torch.int32, b, pages),
        fixed(lengths),
    ]
    return Workload(
        "paged_decoding", "ragged", source, inputs, peer, bytes=4 * sum(lengths) * g * d, expert=split_decoding
    )


def packed_attention() -> Workload:
    """Eager is FlashAttention, and compiled is FlexAttention. Offsets and block mask are not timed."""
    t, h, d, count = size((16384, 16, 128, 16), (40, 2, 16, 4))
    lengths = pieces(t, count)
    longest, made = max(lengths), dict[str, Any]()
    source = """def f(bfloat16(T,H,D) Q, bfloat16(T,H,D) K, bfloat16(T,H,D) V, int32(T) Document) -> (O) {
      Score(h,i,j) +=! float(Q(i,h,d)) * K(j,h,d) * rsqrt(D)
      Top(h,i) max=! Score(h,i,j) where j <= i, Document(i) == Document(j)
      E(h,i,j) = exp(Score(h,i,j) - Top(h,i)) where j <= i, Document(i) == Document(j)
      Z(h,i) +=! E(h,i,j)
      O(i,h,d) +=! bfloat16(E(h,i,j) / Z(h,i)) * V(j,h,d) }"""

    def peer(q: Tensor, k: Tensor, v: Tensor, document: Tensor) -> Tensor:
        heads = [x.transpose(0, 1)[None] for x in (q, k, v)]
        if q.is_cuda and not made:
            made["start"] = fixed(starts(lengths))("cuda")
            made["mask"] = create_block_mask(
                lambda b, h, i, j: (j <= i) & (document[i] == document[j]), None, None, t, t
            )
        if native(q) and torch.compiler.is_compiling():
            return flex_attention(*heads, block_mask=made["mask"])[0].transpose(0, 1)
        if native(q):
            start = made["start"]
            return torch.ops.aten._flash_attention_forward(q, k, v, start, start, longest, longest, 0.0, True, False)[0]
        parts = zip(*(x.split(lengths, 2) for x in heads))
        return torch.cat([F.scaled_dot_product_attention(*part, is_causal=True) for part in parts], 2)[0].transpose(
            0, 1
        )

    inputs, flops = [*[bf16(t, h, d)] * 3, fixed(owners(lengths))], 2 * h * d * sum(n * n for n in lengths)
    return Workload("packed_attention", "ragged", source, inputs, peer, flops)


def sparse_product() -> Workload:
    """The rows' lengths follow a power law, as in a graph: half have under 16 elements, and the longest has thousands."""
    r, n, longest = size((131072, 64, 20000), (30, 8, 25))
    draw = random.Random(3)
    lengths = [min(longest, int(20 * (draw.paretovariate(1.6) - 1))) for _ in range(r)]
    count = sum(lengths)
    source = """def f(float(Z) Value, int32(Z) Column, int32(R + 1) Start, float(C,N) X) -> (Y) {
      Y(r,n) +=! Value(z) * X(Column(z),n) where z in Start(r):Start(r + 1) }"""

    def columns(device: str) -> Tensor:  # rising within each row
        length = fixed(lengths, torch.int64)(device)
        place = torch.arange(count, device=device) - (length.cumsum(0) - length).repeat_interleave(length)
        gap = (r // length.clamp(min=1)).repeat_interleave(length)
        return (place * gap + torch.randint(r, (count,), device=device) % gap).int()

    @torch.compiler.disable
    def product(value: Tensor, column: Tensor, start: Tensor, x: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(start, column, value, (r, r), check_invariants=False) @ x

    inputs = [f32(count), columns, fixed(starts(lengths)), f32(r, n)]
    return Workload("sparse_product", "ragged", source, inputs, lambda *tensors: product(*tensors), 2 * count * n)


def triangular_product() -> Workload:
    m, k = size((8192, 4096), (20, 16))
    source = "def f(bfloat16(M,K) A) -> (C) { C(i,j) +=! A(i,k) * A(j,k) where j <= i }"
    return Workload("triangular_product", "ragged", source, [bf16(m, k)], lambda a: (a @ a.T).tril(), m * m * k)


@tuned("ROWS", (16, 4, 3), (32, 4, 3), (64, 8, 3))
@triton.jit
def jagged_mean_kernel(X: tl.tensor, Start: tl.tensor, Y: tl.tensor, D: tl.constexpr, ROWS: tl.constexpr) -> None:
    b, d = tl.program_id(0), tl.arange(0, D)
    begin, end = tl.load(Start + b), tl.load(Start + b + 1)
    total = tl.zeros((ROWS, D), tl.float32)
    for first in range(begin, end, ROWS):
        t = first + tl.arange(0, ROWS)[:, None]
        total += tl.load(X + t * D + d, t < end, 0)
    tl.store(Y + b * D + d, tl.sum(total, 0) / (end - begin))


def jagged_mean() -> Workload:
    t, b, d = size((524288, 4096, 128), (50, 6, 8))
    source = """def f(float(T,D) X, int64(B + 1) Start) -> (Y) {
      Sum(b,d) +=! X(t,d) where t in Start(b):Start(b + 1)
      Y(b,d) = Sum(b,d) / (Start(b + 1) - Start(b)) }"""

    def expert(x: Tensor, start: Tensor) -> Tensor:
        y = x.new_empty(b, d)
        jagged_mean_kernel[(b,)](x, start, y, d)
        return y

    return Workload(
        "jagged_mean", "ragged", source, [f32(t, d), fixed(starts(pieces(t, b)), torch.int64)],
        lambda x, start: torch.segment_reduce(x, "mean", offsets=start, unsafe=True), expert=expert,
    )  # fmt: skip


# ---- Loops


def linear_scan(a: Tensor, x: Tensor) -> Tensor:
    """h[t] = a[t] * h[t - 1] + x[t] along dimension 1: one scan if compiled for a GPU, and else log2(T) passes."""
    if x.is_cuda and torch.compiler.is_compiling() and not x.requires_grad:  # the scan's gradient takes T * T memory
        return associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (a, x), 1)[1]
    for step in (2**i for i in range((x.shape[1] - 1).bit_length())):
        x = torch.cat((x[:, :step], x[:, step:] + a[:, step:] * x[:, :-step]), 1)
        a = torch.cat((a[:, :step], a[:, step:] * a[:, :-step]), 1)
    return x


@triton.jit
def compose(a: tl.tensor, x: tl.tensor, later_a: tl.tensor, later_x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return a * later_a, x * later_a + later_x


def cumsum(name: str, rows: int, length: int) -> Workload:
    source = "def f(float(B,N) X) -> (float(B,N) Y) { for i in 0:N { Y(b,i) = X(b,i) + (i > 0 ? Y(b,i - 1) : 0) } }"
    return Workload(name, "loop", source, [f32(rows, length)], lambda x: x.cumsum(-1))


@triton.jit
def returns_kernel(R: tl.tensor, G: tl.tensor, T: tl.constexpr) -> None:
    at = tl.program_id(0) * T + T - 1 - tl.arange(0, T)
    _, g = tl.associative_scan((tl.full((T,), 0.99, tl.float32), tl.load(R + at)), 0, compose)
    tl.store(G + at, g)


def discounted_returns() -> Workload:
    b, t = size((512, 4096), (3, 32))
    source = """def f(float(B,T) Reward) -> (G) {
      Sum(b) = 0 where b in 0:B
      for t in 0:T reversed {
        Sum(b) = Reward(b,t) + 0.99 * Sum(b)
        G(b,t) = Sum(b) } }"""

    def peer(reward: Tensor) -> Tensor:
        return linear_scan(torch.full_like(reward, 0.99), reward.flip(1)).flip(1)

    def expert(reward: Tensor) -> Tensor:
        g = torch.empty_like(reward)
        returns_kernel[(b,)](reward, g, t, num_warps=8)
        return g

    return Workload("discounted_returns", "loop", source, [f32(b, t)], peer, expert=expert)


SCAN_TILES = tuned("STEPS WIDTH", (64, 32, 4, 4), (128, 32, 8, 3), (128, 16, 4, 3), (256, 16, 8, 3), (256, 32, 8, 3))


@SCAN_TILES
@triton.jit
def recurrence_kernel(
    X: tl.tensor,
    LogA: tl.tensor,
    H: tl.tensor,
    T: tl.constexpr,
    D: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    d, step = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH), tl.arange(0, STEPS)[:, None]
    state = tl.zeros((WIDTH,), tl.float32)
    for first in tl.range(0, T, STEPS, num_stages=3):
        at, live = (tl.program_id(1) * T + first + step) * D + d, (first + step < T) & (d < D)
        a = tl.exp(tl.load(LogA + at, live, 0).to(tl.float32))
        a, h = tl.associative_scan((a, tl.load(X + at, live, 0).to(tl.float32)), 0, compose)
        h += a * state
        tl.store(H + at, h, live)
        state = tl.sum(tl.where(step == STEPS - 1, h, 0), 0)


def scanned_recurrence(x: Tensor, log_a: Tensor) -> Tensor:
    (b, t, d), h = x.shape, torch.empty_like(x)
    recurrence_kernel[lambda tile: (triton.cdiv(d, tile["WIDTH"]), b)](x, log_a, h, t, d)
    return h


def gated_recurrence() -> Workload:
    """As in RG-LRU, HGRN and minGRU."""
    b, t, d = size((4, 2048, 1024), (2, 20, 8))
    source = """def f(bfloat16(B,T,D) X, bfloat16(B,T,D) LogA) -> (H) {
      State(b,d) = 0.0 where b in 0:B, d in 0:D
      for t in 0:T {
        State(b,d) = exp(LogA(b,t,d)) * State(b,d) + X(b,t,d)
        H(b,t,d) = bfloat16(State(b,d)) } }"""
    return Workload(
        "gated_recurrence", "loop", source, [bf16(b, t, d), uniform(-0.2, 0, torch.bfloat16, b, t, d)],
        lambda x, log_a: linear_scan(log_a.float().exp(), x.float()).to(x.dtype), expert=scanned_recurrence,
    )  # fmt: skip


@triton.jit
def selective_scan_kernel(
    X: tl.tensor,
    Dt: tl.tensor,
    A: tl.tensor,
    In: tl.tensor,
    Out: tl.tensor,
    Y: tl.tensor,
    State: tl.tensor,
    Elapsed: tl.tensor,
    D: tl.constexpr,
    N: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
    FINAL: tl.constexpr,
) -> None:
    """A chunk of time. The first pass runs it from a state of 0, and the final one from what earlier chunks leave."""
    d, n = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :], tl.arange(0, N)[:, None]
    first_chunk = tl.program_id(2) * tl.num_programs(1)
    chunk = first_chunk + tl.program_id(1)
    a = tl.load(A + d * N + n) * 1.44269504
    h, elapsed = tl.zeros((N, WIDTH), tl.float32), tl.zeros((1, WIDTH), tl.float32)
    if FINAL:
        for c in range(first_chunk, chunk):
            h = tl.exp2(a * tl.load(Elapsed + c * D + d)) * h + tl.load(State + (c * D + d) * N + n)
    for step in tl.range(STEPS, loop_unroll_factor=8):
        t = chunk * STEPS + step
        dt = tl.load(Dt + t * D + d).to(tl.float32)
        h = tl.exp2(a * dt) * h + dt * tl.load(X + t * D + d) * tl.load(In + t * N + n)
        elapsed += dt
        if FINAL:
            tl.store(Y + t * D + d, tl.sum(h * tl.load(Out + t * N + n), 0, keep_dims=True))
    if not FINAL:
        tl.store(State + (chunk * D + d) * N + n, h)
        tl.store(Elapsed + chunk * D + d, elapsed)


def selective_scan() -> Workload:
    b, t, d, n, chunks, width = size((4, 2048, 1536, 16, 16, 32), (2, 16, 8, 4, 2, 8))
    source = """def f(bfloat16(B,T,D) X, bfloat16(B,T,D) Dt, float(D,N) A, bfloat16(B,T,N) In, bfloat16(B,T,N) Out)
        -> (bfloat16(B,T,D) Y) {
      H(b,d,n) = 0.0 where b in 0:B, d in 0:D, n in 0:N
      for t in 0:T {
        H(b,d,n) = exp(Dt(b,t,d) * A(d,n)) * H(b,d,n) + Dt(b,t,d) * In(b,t,n) * X(b,t,d)
        Y(b,t,d) +=! H(b,d,n) * Out(b,t,n) } }"""

    def peer(x: Tensor, dt: Tensor, a: Tensor, into: Tensor, out: Tensor) -> Tensor:
        dt = dt.float()[..., None]
        h = linear_scan((dt * a.float()).exp(), dt * x[..., None] * into[:, :, None])
        return (h * out[:, :, None]).sum(-1).to(x.dtype)

    def expert(x: Tensor, dt: Tensor, a: Tensor, into: Tensor, out: Tensor) -> Tensor:
        y, state, elapsed = torch.empty_like(x), a.new_empty(b, chunks, d, n), a.new_empty(b, chunks, d)
        launch = selective_scan_kernel[(d // width, chunks, b)]
        for final in (False, True):
            launch(x, dt, a, into, out, y, state, elapsed, d, n, t // chunks, width, final, num_warps=1)
        return y

    inputs = [bf16(b, t, d), uniform(0.001, 0.1, torch.bfloat16, b, t, d), uniform(-16, -1, torch.float32, d, n)]
    return Workload(
        "mamba_scan", "loop", source, [*inputs, bf16(b, t, n), bf16(b, t, n)], peer, SPECIAL * b * t * d * n, 6 * b * t * d,
        dtype=torch.float32, tolerance=2e-2, expert=expert,
    )  # fmt: skip


def lstm() -> Workload:
    """The expert is cuDNN's."""
    t, b, h = size((256, 64, 512), (6, 3, 8))
    source = """def f(half(T,B,I) X, half(4 * H,I) Wx, half(4 * H,H) Wh, half(4 * H) Bias) -> (Y) {
      Hidden(b,h) = half(0) where b in 0:B, h in 0:H
      Cell(b,h) = 0.0 where b in 0:B, h in 0:H
      In(t,b,g) +=! float(X(t,b,i)) * Wx(g,i)
      for t in 0:T {
        Gate(b,g) = In(t,b,g) + Bias(g)
        Gate(b,g) += float(Hidden(b,h)) * Wh(g,h)
        Cell(b,h) = sigmoid(Gate(b,H + h)) * Cell(b,h) + sigmoid(Gate(b,h)) * tanh(Gate(b,2 * H + h))
        Hidden(b,h) = sigmoid(Gate(b,3 * H + h)) * tanh(Cell(b,h))
        Y(t,b,h) = Hidden(b,h) } }"""

    def step(state: tuple[Tensor, Tensor], item: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (hidden, cell), (given, wh) = state, item
        admit, keep, new, show = (given + hidden @ wh.T).chunk(4, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return show.sigmoid() * cell.tanh(), cell

    def peer(x: Tensor, wx: Tensor, wh: Tensor, bias: Tensor) -> Tensor:
        items = [(given, wh) for given in F.linear(x, wx, bias).unbind()]
        return torch.stack([hidden for hidden, _ in iterate(step, (x.new_zeros(b, h), x.new_zeros(b, h)), items)])

    def expert(x: Tensor, wx: Tensor, wh: Tensor, bias: Tensor) -> Tensor:
        zero = x.new_zeros(1, b, h)
        return torch.lstm(x, (zero, zero), (wx, wh, bias, torch.zeros_like(bias)), True, 1, 0.0, False, False, False)[0]

    inputs = [
        normal(torch.half, t, b, h),
        *[normal(torch.half, 4 * h, h, scale=h**-0.5)] * 2,
        normal(torch.half, 4 * h),
    ]
    return Workload("lstm", "loop", source, inputs, peer, 16 * t * b * h * h, expert=expert)


@triton.jit
def compose_paths(
    cost: tl.tensor, best: tl.tensor, later_cost: tl.tensor, later_best: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return cost + later_cost, tl.minimum(best + later_cost, later_best)


@triton.jit
def warping_kernel(X: tl.tensor, Y: tl.tensor, Distance: tl.tensor, M: tl.constexpr, N: tl.constexpr) -> None:
    """A warp for each pair, and a scan for each row."""
    b, j = tl.program_id(0), tl.arange(0, N)
    y = tl.load(Y + b * N + j)
    row = tl.cumsum(tl.abs(tl.load(X + b * M) - y), 0)
    for i in range(1, M):
        cost = tl.abs(tl.load(X + b * M + i) - y)
        above = tl.minimum(row, tl.gather(row, tl.maximum(j - 1, 0), 0))
        row = tl.associative_scan((cost, cost + above), 0, compose_paths)[1]
    tl.store(Distance + b + 0 * j, row, j == N - 1)


def time_warping() -> Workload:
    b, m, n = size((2048, 256, 256), (3, 7, 8))
    source = """def f(float(B,M) X, float(B,N) Y) -> (Distance) {
      D(b,i,j) = i == 0 && j == 0 ? 0 : inf where b in 0:B, i in 0:M + 1, j in 0:N + 1
      for i in 0:M {
        for j in 0:N {
          D(b,i + 1,j + 1) = abs(X(b,i) - Y(b,j)) + min(D(b,i,j), min(D(b,i,j + 1), D(b,i + 1,j))) } }
      Distance(b) = D(b,M,N) }"""

    def step(row: Tensor, item: tuple[Tensor, Tensor]) -> Tensor:
        cost = (item[0] - item[1]).abs()
        total, above = cost.cumsum(1), torch.minimum(row, F.pad(row[:, :-1], (1, 0), value=torch.inf))
        return total + (above + cost - total).cummin(1).values

    def peer(x: Tensor, y: Tensor) -> Tensor:
        first, *others = x.T.contiguous()[..., None].unbind()
        return fold(step, (first - y).abs().cumsum(1), [(one, y) for one in others])[:, -1].contiguous()

    def expert(x: Tensor, y: Tensor) -> Tensor:
        distance = x.new_empty(b)
        warping_kernel[(b,)](x, y, distance, m, n, num_warps=1)
        return distance

    return Workload("time_warping", "loop", source, [f32(b, m), f32(b, n)], peer, 8 * b * m * n, expert=expert)


def jacobi() -> Workload:
    n = size(4096, 12)
    source = """def f(float(M,N) Start) -> (U) {
      U(i,j) = Start(i,j)
      for step in 0:20 { U(i,j) = 0.25 * (U(i - 1,j) + U(i + 1,j) + U(i,j - 1) + U(i,j + 1)) } }"""

    def step(u: Tensor, _: None) -> Tensor:
        after = u.clone()
        after[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return after

    return Workload("jacobi", "loop", source, [f32(n, n)], lambda u: fold(step, u, [None] * 20), 20 * 8 * n * n)


def floyd_warshall() -> Workload:
    n = size(1024, 9)
    source = """def f(float(N,N) Edge) -> (D) {
      D(i,j) = Edge(i,j)
      for k in 0:N { D(i,j) min= D(i,k) + D(k,j) } }"""

    def step(d: Tensor, k: Tensor) -> Tensor:
        return torch.minimum(d, d[:, k] + d[k])

    @functools.cache
    def pivots(device: torch.device) -> list[Tensor]:
        return [torch.tensor([k], device=device) for k in range(n)]

    @torch.compiler.disable(recursive=False)
    def solve(edge: Tensor) -> Tensor:
        return fold(step, edge, torch.compiler.disable(pivots)(edge.device))

    inputs = [uniform(0, 1, torch.float32, n, n)]
    return Workload("floyd_warshall", "loop", source, inputs, lambda edge: solve(edge), 4 * n**3)


# ---- Selection. torch.topk promises no order among equals, so there the values at the chosen places are compared.


def picked(x: Tensor, places: Tensor) -> Tensor:
    return x.gather(-1, places.long().clamp(0, x.shape[-1] - 1))


def argmax() -> Workload:
    b, v = size((256, 128256), (3, 90))
    source = "def f(bfloat16(B,V) X) -> (Best) { Best(b) argmax=! X(b,v) }"
    return Workload("argmax", "selection", source, [bf16(b, v)], lambda x: x.argmax(-1))


@tuned("ROWS", (4, 1, 1), (8, 4, 1), (16, 4, 1))
@triton.jit
def routing_kernel(
    Logit: tl.tensor,
    Weight: tl.tensor,
    Expert: tl.tensor,
    T: tl.constexpr,
    E: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    t, e, k = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, E), tl.arange(0, K)
    logit = tl.load(Logit + t * E + e, t < T, 0)
    best, chosen = tl.zeros((ROWS, K), tl.float32), tl.zeros((ROWS, K), tl.int32)
    for place in tl.static_range(K):
        top = tl.max(logit, 1, keep_dims=True)
        which = tl.min(tl.where(logit == top, e, E), 1, keep_dims=True)
        best, chosen = tl.where(k == place, top, best), tl.where(k == place, which, chosen)
        logit = tl.where(e == which, -float("inf"), logit)
    weight = tl.exp(best - tl.max(best, 1, keep_dims=True))
    tl.store(Weight + t * K + k, weight / tl.sum(weight, 1, keep_dims=True), t < T)
    tl.store(Expert + t * K + k, chosen, t < T)


def moe_routing() -> Workload:
    t, e, k = size((16384, 128, 8), (9, 16, 4))
    source = f"""def f(float(T,E) Logit) -> (Weight, Expert) {{
      Expert(t,k) argmax=! Logit(t,e) where k in 0:{k}
      Share(t,k) = exp(Logit(t,Expert(t,k)) - Logit(t,Expert(t,0)))
      Z(t) +=! Share(t,k)
      Weight(t,k) = Share(t,k) / Z(t) }}"""

    def peer(logit: Tensor) -> tuple[Tensor, Tensor]:
        best, chosen = logit.topk(k)
        return best.softmax(-1), chosen

    def expert(logit: Tensor) -> tuple[Tensor, Tensor]:
        weight, chosen = logit.new_empty(t, k), logit.new_empty(t, k, dtype=torch.int32)
        routing_kernel[lambda tile: (triton.cdiv(t, tile["ROWS"]),)](logit, weight, chosen, t, e, k)
        return weight, chosen

    return Workload(
        "moe_routing", "selection", source, [f32(t, e)], peer,
        compared=lambda logit, weight, chosen: (weight, picked(logit, chosen)), expert=expert,
    )  # fmt: skip


def top_50() -> Workload:
    b, v = size((64, 128256), (3, 90))
    source = """def f(float(B,V) X) -> (Top, Best) {
      Best(b,k) argmax=! X(b,v) where k in 0:50
      Top(b,k) = X(b,Best(b,k)) }"""
    return Workload(
        "top_50", "selection", source, [f32(b, v, scale=3)], lambda x: tuple(x.topk(50)),
        compared=lambda x, top, best: (top, picked(x, best)),
    )  # fmt: skip


def nearest_neighbours() -> Workload:
    m, n, d = size((4096, 65536, 128), (5, 60, 16))
    source = """def f(bfloat16(M,D) Query, bfloat16(N,D) Point) -> (Near) {
      Square(n) +=! float(Point(n,d)) * Point(n,d)
      Dot(m,n) +=! float(Query(m,d)) * Point(n,d)
      Near(m,k) argmin=! Square(n) - 2 * Dot(m,n) where k in 0:10 }"""

    def peer(query: Tensor, point: Tensor) -> Tensor:
        dot = torch.mm(query, point.T, out_dtype=torch.float32) if native(query) else query.float() @ point.float().T
        return torch.add(point.float().square().sum(-1), dot, alpha=-2).topk(10, largest=False).indices

    def distances(query: Tensor, point: Tensor, near: Tensor) -> Tensor:
        return (point[near.long().clamp(0, n - 1)] - query[:, None]).square().sum(-1)

    inputs, flops = [bf16(m, d), bf16(n, d)], 2 * m * n * d
    return Workload("nearest_neighbours", "selection", source, inputs, peer, flops, tolerance=1e-4, compared=distances)


def sort_rows() -> Workload:
    b, n = size((4096, 4096), (3, 70))
    source = """def f(float(B,N) X) -> (Sorted, Order) {
      Order(b,k) argmin=! X(b,n) where k in 0:N
      Sorted(b,k) = X(b,Order(b,k)) }"""
    return Workload("sort_rows", "selection", source, [f32(b, n)], lambda x: tuple(x.sort(stable=True)))


def top_p() -> Workload:
    b, v = size((32, 32000), (3, 90))
    source = """def f(bfloat16(B,V) X) -> (float(B,V) Y) {
      Order(b,k) argmax=! X(b,v) where k in 0:V
      E(b,k) = exp(float(X(b,Order(b,k))) - X(b,Order(b,0)))
      Z(b) +=! E(b,k)
      Before(b) = 0.0 where b in 0:B
      for k in 0:V {
        Kept(b,k) = Before(b) < 0.9 * Z(b) ? E(b,k) : 0
        Before(b) += E(b,k) }
      Total(b) +=! Kept(b,k)
      Y(b,Order(b,k)) = Kept(b,k) / Total(b) }"""

    def peer(x: Tensor) -> Tensor:
        ordered, order = x.sort(descending=True, stable=True)
        p = ordered.float().softmax(-1)
        torch._dynamo.graph_break()  # Inductor fails to fuse a softmax into a long scan
        kept = torch.where(p.cumsum(-1) - p < 0.9, p, 0)
        return torch.empty_like(kept).scatter_(1, order, kept / kept.sum(-1, keepdim=True))

    return Workload("top_p", "selection", source, [bf16(b, v, scale=3)], peer, bytes=6 * b * v, tolerance=2e-3)


WORKLOADS = [
    adamw(), cache_append(), add_rms_norm_in_place(), dropout_add_norm(),
    grouped_gemm(), grouped_gemm_by_row(), grouped_weight_gradient(), paged_decoding(), packed_attention(),
    sparse_product(), triangular_product(), jagged_mean(),
    cumsum("cumsum_long", *size((4, 4_000_000), (2, 70))), cumsum("cumsum_short", *size((262144, 64), (30, 5))),
    discounted_returns(), gated_recurrence(), selective_scan(), lstm(), time_warping(), jacobi(), floyd_warshall(),
    argmax(), moe_routing(), top_50(), nearest_neighbours(), sort_rows(), top_p(),
]  # fmt: skip
