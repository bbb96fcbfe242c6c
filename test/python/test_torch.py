from concurrent.futures import ThreadPoolExecutor

import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

SOURCE = """
def scale(bfloat16(M,N) X, float by) -> (Y, Sum) { Y(m,n) = X(m,n) * bfloat16(by)  Sum +=! float(X(m,n)) }
def sandwich(float(N,N) A) -> (C) { T(m,n) +=! A(m,k) * A(k,n)  C(m,n) +=! T(k,m) * T(n,k) }
def grow(float(N) X) -> (Y) { Y(i) *= X(i) }
def pick(float(N) X, int64(K) I) -> (Y) { Y(k) = X(I(k)) }
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class OldTensor(torch.Tensor):
    """As from a torch that has only `__dlpack__`."""

    __dlpack_c_exchange_api__ = None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def ops():
    return tc.define(SOURCE)


def bits(*shape, device, dtype=torch.float32):
    return torch.randint(2, shape, device=device).to(dtype)


def sandwich(a):
    return (a @ a).T @ (a @ a).T


@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_outputs_are_tensors_beside_the_inputs(ops, device, kind):
    x = bits(9, 34, device=device, dtype=torch.bfloat16)
    for view in [x, x[1:, 1::3].T, x[:0]]:
        y, total = ops.scale(view.as_subclass(kind), 3)
        torch.testing.assert_close(y, view * 3, rtol=0, atol=0)
        torch.testing.assert_close(total, view.float().sum(), rtol=0, atol=0)


def test_a_floating_scalar_may_be_a_tensor_on_either_side(ops, device):
    x = bits(2, 3, device=device, dtype=torch.bfloat16)
    for by in [torch.tensor(2.0), torch.tensor(2.0, device=device)]:
        assert torch.equal(ops.scale(x, by)[0], x * 2)


def test_an_accumulator_starts_from_the_given_output_or_its_identity(ops, device):
    x = torch.arange(5.0, device=device)
    y = ops.grow(x)
    assert ops.grow(x, outputs=[y]) is y and torch.equal(y, x * x)


def test_a_tensor_without_plain_memory_is_named(ops):
    for x in [torch.ones(3).to_sparse(), torch.ones(3, device="meta")]:
        with pytest.raises(tc.Error, match="^'X'.*$"):
            ops.grow(x)


def test_a_negated_view_is_not_taken_for_its_memory(ops):
    x = torch.tensor([1 + 2j]).conj().imag
    with pytest.raises(tc.Error, match="X.resolve_neg"):
        ops.grow(x)
    assert ops.grow(x.resolve_neg()).tolist() == [-2]
    # With odd strides: where the kernel is compiled already, and where it is not.
    whole = torch.ones(4, dtype=torch.complex64).conj().imag
    ops.grow(torch.ones(4)[1:])
    for x in [whole.as_strided([3], [1]), whole.as_strided([4], [1], 0)]:
        with pytest.raises(tc.Error, match="X.resolve_neg"):
            ops.grow(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tangent_is_refused_and_not_dropped(ops, requires_grad):
    x, forward = torch.ones(3, requires_grad=requires_grad), torch.autograd.forward_ad
    executor = ops.grow.executor(x)
    with forward.dual_level():
        dual = forward.make_dual(x, torch.ones(3))
        for call in [ops.grow, executor, lambda y: ops.grow(x.detach(), outputs=y)]:
            with pytest.raises(tc.Error, match="'[XY]' has a tangent"):
                call(dual)
        assert ops.grow(x).tolist() == ops.grow(dual.detach()).tolist() == [1, 1, 1]
    with pytest.raises(tc.Error, match="'X' has a tangent"):
        torch.func.jvp(ops.grow, (x,), (x,))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_compiled_graph_refuses_a_tangent_and_takes_other_tensors_meanwhile(ops):
    x, forward = torch.ones(3), torch.autograd.forward_ad
    compiled = torch.compile(lambda x: ops.grow(x), backend="aot_eager", fullgraph=True)
    with forward.dual_level():
        assert torch.equal(compiled(x), x)
        with torch.inference_mode():
            assert torch.equal(ops.grow(x), ops.grow(torch.ones(3)))
        with pytest.raises(tc.Error, match="'X' has a tangent"):
            compiled(forward.make_dual(x, x))


@needs_gpu
def test_a_kernel_may_have_more_than_4_kb_of_parameters_before_its_tensor_maps():
    count, a = 1100, bits(128, 128, device="cuda", dtype=torch.bfloat16)
    declarations = ", ".join(f"float s{i}" for i in range(count))
    terms = " + ".join(f"({' + '.join(f's{i}' for i in range(first, first + 50))})" for first in range(0, count, 50))
    source = f"""def f(bfloat16(N,N) A, {declarations}) -> (C) {{
      P(m,n) +=! float(A(m,k)) * float(A(n,k))  C(m,n) = P(m,n) + ({terms}) }}"""
    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    options = tc.MappingOptions.from_text(
        "tile_operation: wgmma split: 1 outer_schedule_options { fusion_strategy: Max }"
    )
    f = tc.compile(source, "f", options if is_hopper else None, a, *range(count))
    assert not is_hopper or all(word in f.sources[0] for word in ["tc_tensor_map", f"s{count - 1}"])
    assert torch.equal(f(a, *range(count)), a.float() @ a.float().T + sum(range(count)))


def test_autograd_learns_that_a_given_output_has_changed(ops):
    weights, y = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weights * y).sum()
    ops.grow(torch.zeros(3), outputs=y)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with torch.inference_mode():
        assert ops.grow(torch.zeros(3), outputs=torch.ones(3)).sum() == 0


def test_an_output_that_does_not_fit_is_named(device):
    x = torch.ones(10**5, device=device)
    with pytest.raises(tc.Error, match="'Y' does not fit"):
        tc.define("def f(float(N) X) -> (Y) { Y(i,j,k) = X(i) + X(j) + X(k) }").f(x)


def test_tuning_gives_a_right_executor_and_keeps_the_inputs(device):
    a = bits(48, 48, device=device)
    before = a.clone()
    executor = tc.autotune_and_compile(SOURCE, "sandwich", a, tuner_config=tc.TunerConfig().candidates(3))
    assert torch.equal(executor(a), sandwich(a)) and torch.equal(a, before)


@needs_gpu
def test_a_call_follows_the_current_stream(ops):
    a, zeros = bits(64, 64, device="cuda"), torch.zeros(64, 64, device="cuda")
    ops.sandwich(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        c = ops.sandwich(zeros.copy_(a))
    torch.cuda.synchronize()
    assert torch.equal(c, sandwich(a))


@needs_gpu
def test_a_call_is_captured_in_a_graph_with_its_workspace(ops):
    a = bits(64, 64, device="cuda")
    ops.sandwich(a)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = ops.sandwich(a)
    a.copy_(bits(64, 64, device="cuda"))
    graph.replay()
    assert torch.equal(c, sandwich(a))


@needs_gpu
def test_outputs_and_workspace_return_to_the_allocator(ops):
    a = bits(64, 64, device="cuda")
    before = torch.cuda.memory_allocated()
    ops.sandwich(a)
    assert torch.cuda.memory_allocated() == before


@needs_gpu
def test_errors_on_a_gpu_leave_it_usable(ops):
    x, index = torch.arange(4.0, device="cuda"), torch.tensor([1, 4], device="cuda")
    with pytest.raises(tc.Error, match="'I' is on cpu"):
        ops.pick(x, index.cpu())
    ops.pick(x, index)
    torch.cuda.synchronize()
    with pytest.raises(tc.Error, match="'X'"):
        ops.pick.executor(x, index).check()
    assert ops.pick(x, index - 1).tolist() == [0, 3]


def test_an_output_owns_its_storage(ops, device):
    y = ops.grow(torch.ones(3, device=device))
    assert y.untyped_storage().resizable() and y.resize_(1000)[:3].tolist() == [1, 1, 1]


@needs_gpu
def test_an_output_that_another_stream_uses_is_not_handed_out_again(ops):
    x, other = torch.ones(1 << 22, device="cuda"), torch.cuda.Stream()
    y = ops.grow(x)
    address = y.data_ptr()
    with torch.cuda.stream(other):
        torch.cuda._sleep(200_000_000)
    y.record_stream(other)
    del y
    assert ops.grow(x).data_ptr() != address


@needs_gpu
def test_a_call_that_compiles_is_captured_too(ops):
    a, graph = bits(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = ops.sandwich(a)
    graph.replay()
    assert torch.equal(c, sandwich(a))


@needs_gpu
def test_threads_compile_and_call_on_streams_of_their_own(ops):
    def work(a):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [ops.sandwich(a) for _ in range(50)]

    inputs = [bits(size, size, device="cuda") for size in [48, 64] * 4]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, inputs))
    torch.cuda.synchronize()
    assert all(torch.equal(c, sandwich(a)) for a, outputs in zip(inputs, results) for c in outputs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two GPUs")
@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_a_call_runs_on_the_gpu_of_its_tensors(ops, kind):
    for name in ["cuda:1", "cuda:0", "cuda:1"]:
        a = bits(64, 64, device=name)
        assert torch.equal(ops.sandwich(a.as_subclass(kind)), sandwich(a)) and torch.cuda.current_device() == 0
