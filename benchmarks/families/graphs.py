"""Graphs, as lists of edges or of neighbours, for others.py."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Workload, f32, integers, uniform

from families.common import size, weights


def pagerank_step() -> Workload:
    n, e = size((1_000_000, 16_000_000), (12, 50))
    source = """def f(float(N) Rank, int64(E) From, int64(E) To) -> (float(N) Next) {
      Degree(n) = 0 where n in 0:N
      Degree(From(e)) += 1
      Next(n) = 0.15 / N
      Next(To(e)) += 0.85 * Rank(From(e)) / Degree(From(e)) }"""

    def peer(rank: Tensor, start: Tensor, end: Tensor) -> Tensor:
        degree = torch.zeros_like(rank).index_add_(0, start, rank.new_ones(1).expand(e))
        return torch.full_like(rank, 0.15 / n).index_add_(0, end, (0.85 * rank / degree)[start])

    inputs = [uniform(0, 2 / n, torch.float32, n), *[integers(0, n, torch.int64, e)] * 2]
    return Workload("pagerank_step", "others", source, inputs, peer)


def edge_softmax() -> Workload:
    """A graph attention layer's weights, which add up to 1 over the edges into each node."""
    n, e, h = size((170_000, 2_500_000, 8), (12, 50, 2))
    source = """def f(float(N,H) Source, float(N,H) Target, int64(E) From, int64(E) To) -> (Alpha) {
      Score(e,h) = s > 0 ? s : 0.2 * s where s = Source(From(e),h) + Target(To(e),h)
      Top(n,h) = -inf where n in 0:N, h in 0:H
      Top(To(e),h) max= Score(e,h)
      Weight(e,h) = exp(Score(e,h) - Top(To(e),h))
      Z(n,h) = 0.0 where n in 0:N, h in 0:H
      Z(To(e),h) += Weight(e,h)
      Alpha(e,h) = Weight(e,h) / Z(To(e),h) }"""

    def peer(a: Tensor, b: Tensor, start: Tensor, end: Tensor) -> Tensor:
        score = F.leaky_relu(a[start] + b[end], 0.2)
        top = torch.full_like(a, -torch.inf).scatter_reduce_(0, end[:, None].expand(e, h), score, "amax")
        weight = (score - top[end]).exp()
        return weight / torch.zeros_like(a).index_add_(0, end, weight)[end]

    return Workload("edge_softmax", "others", source, [f32(n, h)] * 2 + [integers(0, n, torch.int64, e)] * 2, peer)


def sage_layer() -> Workload:
    """GraphSAGE, with as many sampled neighbours for every node."""
    n, k, d, o = size((100_000, 15, 128, 256), (12, 3, 8, 6))
    source = """def f(float(N,D) X, int64(N,K) Neighbour, float(O,D) Own, float(O,D) Other) -> (Y) {
      Mean(n,d) +=! X(Neighbour(n,k),d) / K
      Sum(n,o) +=! X(n,d) * Own(o,d) + Mean(n,d) * Other(o,d)
      Y(n,o) = max(Sum(n,o), 0) }"""

    def peer(x: Tensor, neighbour: Tensor, own: Tensor, other: Tensor) -> Tensor:
        return (F.linear(x, own) + F.linear(F.embedding_bag(neighbour, x, mode="mean"), other)).relu()

    inputs = [f32(n, d), integers(0, n, torch.int64, n, k), *[weights(f32, o, d)] * 2]
    return Workload("sage_layer", "others", source, inputs, peer, 4 * n * d * o)


def link_scores() -> Workload:
    """DistMult's score of each triple of a knowledge graph."""
    n, r, e, d = size((120_000, 237, 250_000, 200), (12, 3, 30, 8))
    source = """def f(float(N,D) Entity, float(R,D) Relation, int64(E) Head, int64(E) Kind, int64(E) Tail) -> (Score) {
      Score(e) +=! Entity(Head(e),d) * Relation(Kind(e),d) * Entity(Tail(e),d) }"""
    return Workload(
        "link_scores", "others", source, [f32(n, d), f32(r, d), *(integers(0, k, torch.int64, e) for k in (n, r, n))],
        lambda entity, relation, head, kind, tail: (entity[head] * relation[kind] * entity[tail]).sum(1),
    )  # fmt: skip


WORKLOADS = [pagerank_step(), edge_softmax(), sage_layer(), link_scores()]
