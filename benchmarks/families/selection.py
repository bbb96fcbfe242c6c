"""Selection. torch.topk promises no order among equals, so there the values at the chosen places are compared."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor
from workloads import Workload, bf16, f32

from families.common import native, size, tuned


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


WORKLOADS = [argmax(), moe_routing(), top_50(), nearest_neighbours(), sort_rows(), top_p()]
