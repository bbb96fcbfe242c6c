"""`argmax=!` and `argmin=!` against torch, at sizes that take each of their forms."""

import re

import numpy as np
import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

SOURCE = """
def top<T>(T(B,V) X, int32 count) -> (Top, Best) {
  Best(b,k) argmax=! X(b,v) where k in 0:count
  Top(b,k) = X(b,Best(b,k)) }
def bottom_of_columns<T>(T(V,B) X, int32 count) -> (Best) { Best(k,b) argmin=! X(v,b) where k in 0:count }
def neighbours<T>(T(N,D) P, int32 count) -> (Near, Distance) {
  Square(n) +=! float(P(n,d)) * P(n,d)
  Dot(m,n) +=! float(P(m,d)) * P(n,d)
  Apart(m,n) = Square(m) + Square(n) - 2 * Dot(m,n)
  Near(m,k) argmin=! Apart(m,n) where k in 0:count, n != m
  Distance(m,k) = Apart(m,Near(m,k)) }
def route<T>(T(S,D) X, T(E,D) W) -> (Gate) {
  Logit(s,e) +=! X(s,d) * W(e,d)
  Expert(s,k) argmax=! Logit(s,e) where k in 0:4
  Share(s,k) = exp(Logit(s,Expert(s,k)) - Logit(s,Expert(s,0)))
  Z(s) +=! Share(s,k)
  Gate(s,k) = Share(s,k) / Z(s) }
def beam_search<T>(T(B,L,V) Emit, T(V,V) Move) -> (Score, Last) {
  Last(b,k) argmax=! Emit(b,0,v) where k in 0:4
  Score(b,k) = Emit(b,0,Last(b,k))
  for t in 1:L {
    Next(b,c) = Score(b,c / V) + Move(Last(b,c / V),c % V) + Emit(b,t,c % V) where c in 0:4 * V
    Pick(b,k) argmax=! Next(b,c) where k in 0:4
    Score(b,k) = Next(b,Pick(b,k))
    Last(b,k) = Pick(b,k) % V } }
def median_filter<T>(T(H,W) X) -> (Y) {
  Order(i,j,k) argmin=! X(i + r / 3,j + r % 3) where r in 0:9, k in 0:5
  Y(i,j) = X(i + Order(i,j,4) / 3,j + Order(i,j,4) % 3) }
def positive_top(float(B,V) X) -> (Top) {
  Best(b,k) argmax=! X(b,v) where k in 0:2, X(b,v) > 0
  Top(b,k) = X(b,Best(b,k)) }
def record_holder(float(B,V) X) -> (Best) { Best(b,i) argmax=! X(b,v) where i in 0:V, v <= i }
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(scope="module")
def ops():
    return tc.define(SOURCE, dynamic=False)


@pytest.mark.parametrize(
    "rows, length, count, dtype",
    [
        (3000, 8, 8, torch.float32),
        (500, 257, 6, torch.float16),
        (40, 3000, 3000, torch.bfloat16),
        (3, 2_000_003, 1, torch.bfloat16),
        (2, 2_000_003, 100, torch.float32),
        (3, 150_000, 20_000, torch.int32),
        (1, 300_001, 300_001, torch.float32),
        (5, 70_000, 12, torch.float64),
        (4, 5000, 5000, torch.int64),
    ],
)
def test_the_top_is_that_of_a_stable_sort(ops, device, rows, length, count, dtype):
    x = torch.randn(rows, length, device=device).mul(300).round().to(dtype)
    expected = x.sort(descending=True, stable=True)
    top, best = ops.top(x, count)
    assert torch.equal(best, expected.indices[:, :count].int())
    # Zeros keep their signs.
    assert torch.equal(1 / top, 1 / x.gather(1, best.long())) and torch.equal(top, expected.values[:, :count])


@pytest.mark.parametrize("shape, count", [((20, 5000), 3), ((9000, 70), 40)])
def test_a_selection_goes_down_columns(ops, device, shape, count):
    x = torch.randint(-50, 50, shape, dtype=torch.int8, device=device)
    assert torch.equal(ops.bottom_of_columns(x, count), x.sort(dim=0, stable=True).indices[:count].int())


@pytest.mark.parametrize("points, depth, count", [(3001, 64, 10), (2000, 3, 20)])
def test_neighbours_are_exact_on_small_integers(ops, device, points, depth, count):
    p = torch.randint(-4, 5, (points, depth), device=device).float()
    square = p.square().sum(1)
    expected = (square[:, None] + square - 2 * p @ p.T).fill_diagonal_(torch.inf).sort(stable=True)
    near, distance = ops.neighbours(p.bfloat16(), count)
    assert torch.equal(near, expected.indices[:, :count].int()) and torch.equal(distance, expected.values[:, :count])


def test_neighbours_on_a_gpu_store_no_distances(ops):
    text = ops.neighbours.explain(np.empty((100_000, 64), "float16"), 10, target="sm_90")
    assert "chain on tensor cores" in text and re.search(r"(kB of|no) workspace", text.splitlines()[0])


def test_the_gradient_follows_the_choice_of_the_forward_pass(ops, device):
    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(300, 32), (24, 32)])
    gate, expected = ops.route(x, w), (x @ w.T).topk(4).values.softmax(1)
    torch.testing.assert_close(gate, expected)
    given = torch.randn_like(gate)
    ours, theirs = (torch.autograd.grad(y, (x, w), given) for y in (gate, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert "argmax" not in tc.gradient(SOURCE, "route<T=float>", save=True).split("def route_backward")[1]


def test_a_beam_search_selects_in_a_loop_and_has_a_gradient(ops, device):
    emit, move = (torch.randn(s, dtype=torch.double, device=device, requires_grad=True) for s in [(6, 9, 50), (50, 50)])
    expected, last = emit[:, 0].topk(4)
    for t in range(1, 9):
        expected, pick = (expected[..., None] + move[last] + emit[:, t, None]).flatten(1).topk(4)
        last = pick % 50
    score, ours = ops.beam_search(emit, move)
    torch.testing.assert_close((score, ours.long()), (expected, last))
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (emit, move)) for y in (score, expected)))


def test_a_median_filter(ops, device):
    x = torch.randn(60, 131, device=device)
    assert torch.equal(ops.median_filter(x), x.unfold(0, 3, 1).unfold(1, 3, 1).flatten(2).median(2).values)


def test_a_running_argmax_is_a_scan(ops, device):
    x = torch.randperm(1_000_000, device=device).float().view(2, -1)
    assert torch.equal(ops.record_holder(x), x.cummax(1).indices.int())


def test_reading_at_a_place_that_no_point_fills_is_an_error(ops):
    assert ops.positive_top(np.float32([[1, -2, 3]])).tolist() == [[3, 1]]
    with pytest.raises(tc.Error, match="'X'"):
        ops.positive_top(np.float32([[1, -2, -3]]))


def test_lengths_and_counts_may_be_parameters(device):
    top = tc.define(SOURCE, dynamic=["V", "count"]).top
    for length, count in [(3000, 40), (2049, 17), (4096, 64), (1500, 33)]:
        x = torch.randn(7, length, device=device)
        assert torch.equal(top(x, count)[0], x.topk(count).values)
