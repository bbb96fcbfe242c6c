import logging

import numpy as np
import pytest
import tensor_comprehensions as tc
from numpy.testing import assert_array_equal
from tensor_comprehensions import tclib

SOURCE = """
def matmul(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }
def matmul_grad(float(M,K) A, float(K,N) B, float(M,N) dC) -> (dA, dB) {
  dA(m,k) +=! 2 * dC(m,n) * B(k,n)  # twice the truth, so that it shows whose gradient was used
  dB(k,n) +=! 2 * dC(m,n) * A(m,k)
}
def extremes(float(M,K) A) -> (Low, High) { Low min=! A(m,k)  High max=! A(m,k) }
def extremes_grad(float(M,K) A, float dHigh) -> (dA) { dA(m,k) = dHigh where exists A(m,k) }
def add(float(N) A, float(N) B) -> (C) { C(i) = A(i) + B(i) }
"""
A = np.arange(35, dtype="f").reshape(5, 7) % 4
B = np.arange(21, dtype="f").reshape(7, 3) % 5
NAIVE = tc.MappingOptions("naive")
BRIEFLY = {"generations": 1, "pop_size": 2}


def brief_config():
    config = tc.TunerConfig().generations(1).pop_size(2).crossover_rate(80).mutation_rate(7).number_elites(1)
    return config.tuner_min_launch_total_threads(1).threads(1).devices("0").logtostderr(False).stderrthreshold(2)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_package_has_the_names_of_tclib():
    assert all(getattr(tc, name) is getattr(tclib, name) for name in set(tclib.__all__) - {"compile", "parse_defs"})
    assert all(hasattr(tc, name) for name in tc.__all__)
    assert tclib.parse_defs(SOURCE) == ["add", "extremes", "extremes_grad", "matmul", "matmul_grad"]


def test_a_factory_is_announced_unless_the_package_is_silent(capsys, monkeypatch):
    ops = tc.define(SOURCE, tc.make_naive_options_factory())
    assert_array_equal(ops.matmul(A, B), ops("matmul", A, B, unchecked=True))
    assert ops.matmul.executor(A, B).options == NAIVE and capsys.readouterr().out.count("matmul") == 1
    tc.define(SOURCE).matmul(A, B)
    monkeypatch.setattr(tc, "SILENT", True)
    assert ops.extremes(A) == (0, 3) and capsys.readouterr().out == ""


def test_executors_allocate_unless_they_are_given_outputs():
    executor, c = tclib.compile(SOURCE, "matmul", (A, B), NAIVE), np.empty((5, 3), "f")
    assert executor.unchecked_run((A, B), (c,)) is c
    for result in [c, executor.run((A, B)), tc.compile(SOURCE, "matmul", "naive", A, B)(A, B, unchecked=True)]:
        assert_array_equal(result, A @ B)


def test_a_compilation_cache_runs_what_was_compiled_last():
    cache = tc.CompilationCache(SOURCE)
    (c,) = cache.alloc_outputs("matmul", (A, B))
    with pytest.raises(tc.Error, match="'matmul' has not been compiled"):
        cache.run("matmul", (A, B))
    for options in [NAIVE, tc.MappingOptions("pointwise")]:
        cache.compile("matmul", (A, B), options)
    assert cache.is_compiled("matmul", (A + 1, B)) and not cache.is_compiled("matmul", (A[1:], B))
    assert cache.unchecked_run("matmul", (A, B), (c,)) is c
    assert_array_equal(c, A @ B)


def test_what_a_tuner_stores_is_loaded(tmp_path):
    file = tmp_path / "options"
    loader = tc.make_load_from_cache_options_factory(file)
    assert tc.MappingOptionsCache(file).load(SOURCE, "matmul", (A, B), 3) == []
    assert loader(SOURCE, "matmul", A, B) is None
    best = tc.Tuner(SOURCE, file).tune("matmul", (A, B), NAIVE, brief_config())
    assert [str(options) for options in tc.MappingOptionsCache(file).load(SOURCE, "matmul", (A, B), 1)] == [str(best)]
    assert tc.define(SOURCE, loader).matmul.executor(A, B).options == best
    again = tc.make_autotuned_options_factory(None, brief_config(), file, True, True)
    assert_array_equal(tc.define(SOURCE, again).matmul(A, B), A @ B)


def test_generations_and_population_bound_a_search(capsys):
    tc.autotune(SOURCE, "matmul", A, B, tuner_config=brief_config().seconds(600).logtostderr(True))
    assert int(capsys.readouterr().err.split()[-2]) <= 3  # "... after N candidates", with the default


def test_almost_equal_scales_with_the_inputs_and_refuses_nan():
    tc.assert_almost_equal(A + 0.25, A, A, 4 * B, operations=2, precision=0.01)
    for actual, operations in [(A + 0.25, 1), (A + np.nan, 2)]:
        with pytest.raises(AssertionError, match="difference"):
            tc.assert_almost_equal(actual, A, A, 4 * B, operations=operations, precision=0.01)


def test_switches_show_a_compilation(capsys):
    def shown():
        tc.compile(SOURCE, "matmul", None, A, B)
        return capsys.readouterr().err

    for ignored in [tc.cuda_compiler, tc.llvm_flags, tc.nvcc_flags]:
        ignored("nvcc")
    for switch, mention in [(tc.dump_cuda, "void"), (tc.debug_lang, "0:7"), (tc.debug_tc_mapper, "group")]:
        switch(True)
        assert mention in shown()
        switch(False)
    tc.GlobalDebugInit(["tc", "--logtostderr", "--debug_halide=true"])
    assert "'matmul'" in shown()
    tc.GlobalDebugInit(["--logtostderr=false"])
    assert shown() == "" and not logging.getLogger("tensor_comprehensions").handlers


def test_make_autograd_uses_the_given_backward(torch):
    ops = tc.define(SOURCE)
    a, b = torch.tensor(A, requires_grad=True), torch.tensor(B)
    tc.make_autograd(ops.matmul, ops.matmul_grad)(a, b).sum().backward()
    assert_array_equal(a.grad, 2 * np.ones((5, 3)) @ B.T)
    tc.make_autograd(lambda x, bias, y: x @ y, lambda x, bias, y, g: g @ y.T)(a, None, b).sum().backward()
    assert_array_equal(a.grad, 3 * np.ones((5, 3)) @ B.T)
    with pytest.raises(tc.Error, match="3 gradients for 2 inputs"):
        tc.make_autograd(ops.matmul, lambda *all_three: all_three)(a, b).sum().backward()


def test_a_named_def_takes_constants_options_and_outputs():
    text = "def pool(float(N) X) -> (Y, Z) {{ Y(i) +=! X({step} * i + k) where k in 0:{step}  Z(i) = -Y(i) }}"
    pool, x = tc.define(text, name="pool", constants={"step": 2}), np.float32([1, 2, 3, 4])
    given = [np.empty(2, "f"), np.empty(2, "f")]
    for result in [pool(x), pool(x, options="mlp"), pool(x, options=tc.Options("conv"), outputs=given), given]:
        assert type(result) is list and [y.tolist() for y in result] == [[3, 7], [-3, -7]]
    assert tc.Options(NAIVE.serializeToProtobuf()) == NAIVE


@pytest.mark.parametrize(
    "misuse, kind",
    [
        (lambda: tc.define(SOURCE, training=True), TypeError),
        (lambda: tc.define(SOURCE, name="add", inject_kernel="k"), AssertionError),
        (lambda: tc.define(SOURCE, name="add")(A[0], A[0], grid=[1], block=[1]), AssertionError),
        (lambda: tc.define(SOURCE, name="add", inject_kernel="k", cuda_code="k")(A[0], A[0]), AssertionError),
        (lambda: tc.define(SOURCE, name="add").autotune((3,), (3,), generation=1), TypeError),
        (lambda: tc.decode("/dev/null/options"), tc.Error),
    ],
)
def test_misuse_of_a_named_def_is_refused(misuse, kind):
    with pytest.raises(kind):
        misuse()


def test_a_named_def_is_tuned_into_two_files_and_runs_from_them(tmp_path, caplog):
    base = tmp_path / "tuned"
    settings = {**tc.small_sizes_autotuner_settings, **BRIEFLY, "gpus": "0"}
    best = tc.define(SOURCE, name="matmul").autotune(A, B.shape, cache=base, **settings)
    assert tc.compile(SOURCE, "matmul", best, A, B, cache=f"{base}.cuda", cache_only=True).cache_hit
    with caplog.at_level(logging.INFO, "tensor_comprehensions"):
        assert_array_equal(tc.define(SOURCE, name="matmul")(A, B, cache=base), A @ B)
    assert "found in the cache" in caplog.text
    tc.decode(f"{base}.options")
    assert "matmul" in (tmp_path / "tuned.options.decoded").read_text()


def test_training_uses_the_given_backward_or_else_derives_it(torch, tmp_path):
    a, b = torch.tensor(A, requires_grad=True), torch.tensor(B, requires_grad=True)
    given = tc.define(SOURCE, name="matmul", training=True, backward="matmul_grad")
    options = given.autotune(a, b, cache=tmp_path / "tuned", **BRIEFLY)
    assert len(options) == 2 and (tmp_path / "tuned_backward.options").exists()
    for layer, factor in [(given, 2), (tc.define(SOURCE, name="matmul", training=True), 1)]:
        gradients = torch.autograd.grad(layer(a, b, options=options).sum(), [a, b])
        torch.testing.assert_close(gradients, torch.autograd.grad(factor * (a @ b).sum(), [a, b]))


def test_gradients_are_reordered_for_the_backward_def(torch):
    a = torch.tensor(A, requires_grad=True)
    extremes = tc.define(SOURCE, name="extremes", training=True, backward="extremes_grad")
    low, high = extremes(a, reorder_function=lambda gradients: gradients[1:])
    (2 * low + 5 * high).backward()
    assert_array_equal(a.grad, np.full(A.shape, 5))


def test_an_injected_kernel_runs_in_place_of_the_def(torch):
    code = """extern "C" __global__ void mine(float* __restrict__ C, const float* A, const float* B) {
      C[threadIdx.x] = A[threadIdx.x] - B[threadIdx.x];
    }"""
    add, a = tc.define(SOURCE, name="add", inject_kernel="mine", cuda_code=code), torch.ones(100)
    with pytest.raises(tc.Error, match="needs a GPU"):
        add(a, a, grid=[1], block=[100])
    if torch.cuda.is_available():
        assert add(5 * a.cuda(), a.cuda(), grid=[1, 1, 1], block=[100, 1, 1]).tolist() == [4] * 100
