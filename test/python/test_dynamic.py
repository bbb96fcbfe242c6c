"""Sizes, integer scalars and strides that kernels take at run time."""

import logging
import pickle

import numpy as np
import pytest
import tensor_comprehensions as tc

SOFTMAX = """def softmax(float(M,N) X) -> (Y) {
  Top(m) max=! X(m,n)
  Z(m) +=! exp(X(m,n) - Top(m))
  Y(m,n) = exp(X(m,n) - Top(m)) / Z(m)
}"""
CONVOLUTION = "def conv(float(B,H) X, float(K) W) -> (Y) { T(b,h) +=! X(b, h + k) * W(k)  Y(b,h) = tanh(T(b,h)) }"
ROWS = "def rows(float(H,S,D) K, float(H,D) Q) -> (A) { A(h,s) +=! K(h,s,d) * Q(h,d) }"


@pytest.fixture
def compilations(caplog):
    """Gives the number of them since it was last asked."""
    caplog.set_level(logging.INFO, "tensor_comprehensions")

    def count():
        found = sum(message.startswith("compiled") for message in caplog.messages)
        caplog.clear()
        return found

    return count


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def check_softmax(function, *shape):
    x = numbers(*shape)
    e = np.exp(x - x.max(1, keepdims=True, initial=-np.inf))
    np.testing.assert_allclose(function(x), e / e.sum(1, keepdims=True), rtol=2e-5)


def torch_on(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch


def test_the_fifth_value_makes_a_parameter(compilations):
    softmax = tc.define(SOFTMAX).softmax
    for n in (601, 602, 603, 604):
        check_softmax(softmax, 3, n)
        assert softmax.executor(numbers(3, n)).dynamic == {}
    assert compilations() == 4
    for n in range(605, 1025, 13):
        check_softmax(softmax, 3, n)
    assert compilations() == 1
    assert list(softmax.executor(numbers(3, 700)).dynamic) == ["N"]
    assert softmax.executor(numbers(3, 602)).dynamic == {}
    assert "parameter N" in softmax.explain(numbers(3, 701))


def test_values_that_are_all_multiples_give_a_divisor_until_one_is_not():
    softmax = tc.define(SOFTMAX).softmax
    for n in range(592, 720, 16):
        check_softmax(softmax, 3, n)
    assert "a multiple of 16" in softmax.explain(numbers(3, 720))
    check_softmax(softmax, 3, 701)
    assert "a multiple" not in softmax.explain(numbers(3, 720))


def test_false_forbids_it():
    softmax = tc.define(SOFTMAX, dynamic=False).softmax
    assert all(softmax.executor(numbers(2, n)).dynamic == {} for n in range(20, 27))


@pytest.mark.parametrize("device", [None, "emulator"])
def test_one_kernel_serves_a_stated_interval_and_others_serve_the_rest(device):
    softmax = tc.compile(SOFTMAX, "softmax", None, numbers(4, 64), dynamic={"M": (1, 9), "N": (1, 300)}, device=device)
    assert softmax.dynamic == {"M": (1, 9), "N": (1, 300)}
    for shape in [(4, 64), (9, 300), (1, 299), (7, 1), (1, 1), (2, 31), (0, 5), (3, 0), (10, 301)]:
        check_softmax(softmax, *shape)


def test_a_named_size_costs_one_compilation(compilations):
    softmax = pickle.loads(pickle.dumps(tc.define(SOFTMAX, dynamic="N:1:4096").softmax))
    for n in (64, 1, 7, 4096, 1001):
        check_softmax(softmax, 3, n)
    assert compilations() == 1


def in_new_process(n, cache):
    x = np.ones((3, n), "float32")
    softmax = tc.compile(SOFTMAX, "softmax", None, x, dynamic="N", cache=cache, cache_only=True)
    return softmax.cache_hit, round(float(softmax(x)[2, -1]) * n, 4)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_new_process_hits_at_a_new_length(in_child, tmp_path, in_file):
    cache = str(tmp_path / "f.tcache") if in_file else None
    for n in (5000, 600):
        tc.compile(SOFTMAX, "softmax", None, numbers(3, n), dynamic="N", cache=cache)
    assert in_child(in_new_process, 777, cache, env={"CC": "false"}) == (True, 1)
    with pytest.raises(tc.Error, match="has no kernel of 'softmax'"):
        in_new_process(100_000, cache)


def test_kernels_and_tuned_options_for_the_very_shape_win():
    tc.compile(SOFTMAX, "softmax", None, numbers(3, 50))
    tc.autotune(SOFTMAX, "softmax", numbers(3, 51), tuner_config=tc.TunerConfig().candidates(1))
    softmax = tc.define(SOFTMAX, dynamic="N").softmax
    assert [bool(softmax.executor(numbers(3, n)).dynamic) for n in (49, 50, 51, 52)] == [True, False, False, True]
    assert "N stays fixed, since the cache has" in softmax.explain(numbers(3, 50))


def test_a_growing_slice_of_a_cache_and_a_stride_that_grows_with_it(compilations):
    rows, cache = tc.define(ROWS).rows, numbers(3, 300, 8)
    for s in range(130, 200):
        k, q = cache[:, :s], numbers(3, s, 8)[:, -1]
        np.testing.assert_allclose(rows(k, q), np.einsum("hsd,hd->hs", k, q), atol=1e-5)
    assert compilations() == 5


def test_a_position_and_a_seed(compilations):
    source = """def put(inout float(S,D) C, float(N,D) X, int32 at) { C(at + n, d) = X(n,d) }
    def draw(float(N) X, int64 seed) -> (Y) { Y(n) = X(n) + random(seed, n) }"""
    ops, cache, x = tc.define(source), np.zeros((100, 4), "float32"), numbers(2, 4)
    for at in range(0, 100, 2):
        ops.put(cache, x, at)
    assert (cache == np.tile(x, (50, 1))).all() and compilations() == 5
    ops.put(cache, x, 99)  # which leaves room for one row
    assert (cache[98:] == x[0]).all() and compilations() == 1
    seeds = [1, 2, 3, 4, 5, -7, 2**40, 2**63 - 2, 0]
    drawn = [ops.draw(x[0], seed) for seed in seeds]
    assert compilations() == 5
    fixed = tc.define(source, dynamic=False).draw
    assert all((fixed(x[0], seed) == y).all() for seed, y in zip(seeds, drawn))


def test_a_size_that_scales_an_index_stays_fixed():
    flat = tc.define("def flat(float(M,N) X) -> (Y) { Y(m * N + n) = X(m,n) }", dynamic=True).flat
    for shape in [(5, 3), (6, 3), (5, 4)]:
        assert (flat(numbers(*shape)) == numbers(*shape).ravel()).all()
    assert list(flat.executor(numbers(7, 3)).dynamic) == ["M"]
    assert "N stays fixed, since an index is multiplied or divided by it" in flat.explain(numbers(7, 3))


def test_refusals_are_those_of_fixed_sizes():
    source = "def third(float(N) X) -> (Y) { Y(i) = X(i) + X(2) }"
    third = tc.define(source, dynamic="N").third
    assert third(np.arange(5, dtype="float32")).tolist() == [2, 3, 4, 5, 6]
    messages = []
    for function in (third, tc.define(source).third):
        with pytest.raises(tc.SourceError) as refusal:
            function(numbers(2))
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_a_length_beyond_32_bit_indices():
    total = tc.define("def total(int8(M,N) X) -> (int64 Y) { Y +=! X(m,n) }", dynamic="M").total
    for m in (5, 2**15 + 3):
        assert total(np.broadcast_to(np.ones(2**16, "int8"), (m, 2**16))) == m * 2**16


@pytest.mark.parametrize(
    "dynamic, error, words",
    [
        ("Q", tc.Error, "'Q' cannot be dynamic.*which has M, N"),
        ("X", tc.Error, "'X' cannot be dynamic"),
        ("N:9:3", tc.Error, "'N' has no value in its interval"),
        ({"N": (1,)}, tc.Error, "NAME:LEAST:MOST"),
        (["N", "N"], tc.Error, "named twice"),
        (3, TypeError, "'dynamic' must be"),
    ],
)
def test_bad_requests(dynamic, error, words):
    with pytest.raises(error, match=words):
        tc.define(SOFTMAX, dynamic=dynamic).softmax(numbers(2, 3))


def test_a_name_may_be_of_another_def():
    ops = tc.define(SOFTMAX + CONVOLUTION, dynamic=["N", "B"])
    assert list(ops.conv.executor(numbers(4, 9), numbers(3)).dynamic) == ["B"]


def test_options_that_are_tuned_over_an_interval_serve_all_of_it():
    dynamic, config = {"N": (8, 2000)}, tc.TunerConfig().candidates(3)
    tuned = tc.autotune_and_compile(SOFTMAX, "softmax", numbers(16, 100), tuner_config=config, dynamic=dynamic)
    check_softmax(tuned, 16, 1999)
    softmax = tc.define(SOFTMAX, dynamic=dynamic).softmax
    assert "with tuned options" in softmax.explain(numbers(16, 9))
    assert softmax.executor(numbers(16, 9)).cache_hit and softmax.executor(numbers(16, 9)).options == tuned.options


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dynamic, expected", [(None, 10), ("H", 2)])
def test_gradients_generalise_with_their_def(compilations, device, dynamic, expected):
    torch = torch_on(device)
    conv = tc.define(CONVOLUTION, dynamic=dynamic).conv
    for h in range(140, 240, 9):
        x, w = (torch.tensor(numbers(*shape), device=device, requires_grad=True) for shape in [(2, h), (5,)])
        theirs = (x.unfold(1, 5, 1) * w).sum(2).tanh()
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), (x, w)) for y in (conv(x, w), theirs)), atol=1e-4, rtol=1e-4
        )
    assert compilations() == expected


def test_a_convolution_needs_one_graph():
    torch = torch_on("cpu")
    conv, w, graphs = tc.define(CONVOLUTION).conv, torch.randn(5), []
    compiled = torch.compile(
        lambda x: conv(x, w)[:, 1:] + 1,
        dynamic=True,
        fullgraph=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    for h in (9, 10, 17, 300):
        x = torch.randn(3, h)
        torch.testing.assert_close(compiled(x), (x.unfold(1, 5, 1) * w).sum(2).tanh()[:, 1:] + 1)
    assert len(graphs) == 1


def test_an_exported_model_has_symbolic_output_sizes():
    torch = torch_on("cpu")
    pool = tc.define("def pool(float(B,H) X) -> (Y) { Y(b,h) max=! X(b, 2 * h + k) where k in 0:3 }").pool

    class Model(torch.nn.Module):
        def forward(self, x):
            return pool(x).flatten()

    shapes = [{1: torch.export.Dim("h", min=5)}]
    exported = torch.export.export(Model(), (torch.randn(2, 11),), dynamic_shapes=shapes).module()
    for h in (5, 12, 101):
        x = torch.randn(2, h)
        torch.testing.assert_close(exported(x), x.unfold(1, 3, 2).amax(2).flatten())


def test_lengths_on_a_gpu_in_a_graph_and_on_tensor_cores(compilations):
    torch = torch_on("cuda")
    source = "def linear(half(M,K) X, half(N,K) W) -> (Y) { Y(m,n) +=! X(m,k) * W(n,k) }"
    linear, w = tc.define(source, dynamic="M:1:3000").linear, torch.randint(-2, 3, (512, 256), device="cuda").half()
    for m in (1000, 1, 63, 2999, 129):
        x = torch.randint(-2, 3, (m, 256), device="cuda").half()
        y = linear(x, w).zero_()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            linear(x, w, outputs=y)
        graph.replay()
        assert torch.equal(y, x @ w.T)
    assert compilations() == 1
