"""Ragged, sparse and triangular defs against torch: their values, their gradients, and the work that they skip."""

import re
import time

import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

SOURCE = """
def experts<T>(T(M,K) X, T(E,N,K) W, int32(E + 1) Start) -> (Y) {
  Y(m,n) +=! X(m,k) * W(e,n,k) where m in Start(e):Start(e + 1) }
def experts_by_choice<T>(T(M,K) X, T(E,N,K) W, int32(E + 1) Start) -> (Y) {
  Y(m,n) +=! Start(e) <= m && m < Start(e + 1) ? X(m,k) * W(e,n,k) : T(0) where e in 0:E, m in 0:M, n in 0:N, k in 0:K }
def routed<T>(T(B,S,K) X, T(E,K,N) W, T(E,N) Bias, int64(B,S) Expert) -> (Y) {
  Sum(b,s,n) +=! X(b,s,k) * W(Expert(b,s),k,n)
  Y(b,s,n) = tanh(Sum(b,s,n) + Bias(Expert(b,s),n)) }
def packed<T>(T(S,D) Q, T(S,D) K, T(S,D) V, int32(S) Document) -> (O) {
  Score(i,j) +=! float(Q(i,d)) * K(j,d) where Document(j) == Document(i)
  Top(i) max=! Score(i,j) where Document(j) == Document(i)
  E(i,j) = exp(Score(i,j) - Top(i)) where Document(j) == Document(i)
  Z(i) +=! E(i,j) where Document(j) == Document(i)
  O(i,d) +=! T(E(i,j) / Z(i)) * V(j,d) where Document(j) == Document(i) }
def block_sparse<T>(T(M,K) A, T(K,N) B, bool(P,Q) Live) -> (C) {
  C(m,n) +=! A(m,k) * B(k,n) where Live(m / 64,k / 64) }
def segment_max<T>(T(Z) X, int64(R) Begin, int64(R) End) -> (Y) { Y(r) max=! X(z) where z in Begin(r):End(r) }
def lower<T>(T(N,K) A, T(N,K) B) -> (C) { C(i,j) +=! A(i,k) * B(j,k) where j <= i }
def full<T>(T(N,K) A, T(N,K) B) -> (C) { C(i,j) +=! A(i,k) * B(j,k) }
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def ops():
    torch.manual_seed(0)
    return tc.define(SOURCE)


def assert_same_with_gradients(ours, theirs, shapes, others, device):
    inputs = [torch.randn(shape, device=device).mul(0.3).requires_grad_() for shape in shapes]
    others = [other.to(device) for other in others]
    y, expected = ours(*inputs, *others), theirs(*inputs, *others)
    torch.testing.assert_close(y, expected, rtol=1e-4, atol=1e-4)
    given = torch.randn_like(y)
    for pair in zip(torch.autograd.grad(y, inputs, given), torch.autograd.grad(expected, inputs, given)):
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)


def in_ranges(count, begin, end):
    place = torch.arange(count, device=begin.device)
    return (begin[:, None] <= place) & (place < end[:, None])


@pytest.mark.parametrize("name", ["experts", "experts_by_choice"])
@pytest.mark.parametrize("start", [[0, 10, 10, 290, 300], [7, 200, 50, 260, 120], [-5, 40, 80, 1000, 2**31 - 1]])
def test_a_grouped_product_is_right_for_any_offsets(ops, device, name, start):
    def peer(x, w, start):
        return torch.einsum("em,mk,enk->mn", in_ranges(300, start[:-1], start[1:]).float(), x, w)

    offsets = torch.tensor(start, dtype=torch.int32)
    assert_same_with_gradients(getattr(ops, name), peer, [(300, 40), (4, 72, 40)], [offsets], device)


def test_rows_need_not_be_sorted_by_expert(ops, device):
    def peer(x, w, bias, expert):
        return torch.tanh((x[..., None, :] @ w[expert])[..., 0, :] + bias[expert])

    assert_same_with_gradients(
        ops.routed, peer, [(3, 150, 48), (5, 48, 64), (5, 64)], [torch.randint(5, [3, 150])], device
    )


def test_documents_need_not_be_contiguous(ops, device):
    def peer(q, k, v, document):
        return (q @ k.T).masked_fill(document[:, None] != document, -torch.inf).softmax(1) @ v

    document = (torch.arange(400) // 70 % 4).int()
    assert_same_with_gradients(ops.packed, peer, [(400, 32)] * 3, [document], device)


def test_a_block_sparse_product(ops, device):
    def peer(a, b, live):
        return (a * live.repeat_interleave(64, 0).repeat_interleave(64, 1)[:200, :300]) @ b

    assert_same_with_gradients(ops.block_sparse, peer, [(200, 300), (300, 90)], [torch.rand(4, 5) < 0.4], device)


def test_one_row_has_a_million_entries_among_short_ones(ops, device):
    ends = torch.cat([torch.arange(1, 500) * 3, 1_000_000 + torch.arange(500, 1000) * 3])
    begins = torch.cat([torch.zeros(1, dtype=torch.int64), ends[:-1]])
    x = torch.randn(int(ends[-1]))
    expected = torch.stack([x[a:b].max() for a, b in zip(begins, ends)])
    assert torch.equal(ops.segment_max(x.to(device), begins.to(device), ends.to(device)).cpu(), expected)


def estimate(function, *shapes):
    text = function.explain(*[torch.empty(shape, dtype=torch.bfloat16) for shape in shapes], target="sm_90")
    return float(re.search(r"estimated ([\d.]+) us", text)[1])


def test_a_triangle_is_estimated_at_about_half_of_a_square_on_a_gpu(ops):
    shapes = (8192, 4096), (8192, 4096)
    assert estimate(ops.lower, *shapes) < 0.65 * estimate(ops.full, *shapes)


@pytest.mark.parametrize("name", ["experts", "experts_by_choice"])
def test_the_time_on_a_cpu_does_not_grow_with_the_experts(ops, name):
    def least_seconds(experts):
        x, w = torch.randn(8192, 128), torch.randn(experts, 128, 128)
        start = torch.linspace(0, 8192, experts + 1).int()
        times = []
        for _ in range(6):
            began = time.process_time()
            getattr(ops, name)(x, w, start)
            times.append(time.process_time() - began)
        return min(times[1:])

    assert least_seconds(64) < 8 * least_seconds(2)


def test_the_gradient_of_a_padded_and_strided_convolution_is_an_implicit_gemm():
    source = """def f(half(N,C,H,W) X, half(O,C,3,3) K) -> (Y) {
      Y(n,o,h,w) +=! (y >= 0 && y < H && x >= 0 && x < W ? X(n,c,y,x) : 0) * K(o,c,r,s)
        where h in 0:H / 2, w in 0:W / 2, r in 0:3, s in 0:3, y = 2 * h + r - 1, x = 2 * w + s - 1 }"""
    inputs = [torch.empty(shape).half() for shape in [(16, 96, 64, 64), (192, 96, 3, 3), (16, 192, 32, 32)]]
    text = tc.define(tc.gradient(source, wrt=["X"])).f_backward.explain(*inputs, target="sm_90")
    assert "on tensor cores" in text and "as a fallback" in text
