"""Loops."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan
from workloads import Workload, bf16, f32, normal, uniform

from families.common import SPECIAL, fold, iterate, size, tuned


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


WORKLOADS = [
    cumsum("cumsum_long", *size((4, 4_000_000), (2, 70))), cumsum("cumsum_short", *size((262144, 64), (30, 5))),
    discounted_returns(), gated_recurrence(), selective_scan(), lstm(), time_warping(), jacobi(), floyd_warshall(),
]  # fmt: skip
