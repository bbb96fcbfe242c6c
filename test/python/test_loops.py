"""Defs with loops against torch: their values, gradients, forms, and what happens around a call."""

import logging
import subprocess
import sys
import time

import numpy as np
import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

SOURCE = """
def smoothed<T>(T(B,L) X, T(B,L) Keep) -> (Y) {
  H(b) = T(0) where b in 0:B
  for t in 0:L { H(b) = Keep(b,t) * H(b) + X(b,t)  Y(b,t) = H(b) } }
def running_sum<T>(T(B,L) X) -> (S) { S(b,i) +=! X(b,j) where i in 0:L, j <= i }
def running_sum_by_choice<T>(T(B,L) X) -> (S) { S(b,i) +=! j > i ? T(0) : X(b,j) where i in 0:L, j in 0:L }
def peak_to_come<T>(T(B,L) X) -> (S) { S(b,i) max=! X(b,j) where i in 0:L, j >= i }
def oscillator<T>(T(B,L) X, T(2,B) A) -> (T(B,L) Y) {
  for t in 0:L { Y(b,t) = X(b,t) + (t > 0 ? A(0,b) * Y(b,t - 1) : 0) + (t > 1 ? A(1,b) * Y(b,t - 2) : 0) } }
def gru<T>(T(L,B,2 * N) X, T(2 * N,N) W) -> (H) {
  H(b,n) = T(0) where b in 0:B, n in 0:N
  for t in 0:L {
    G(b,g) +=! H(b,k) * W(g,k)
    Z(b,n) = sigmoid(G(b,n) + X(t,b,n)) where n in 0:N
    H(b,n) = Z(b,n) * H(b,n) + (1 - Z(b,n)) * tanh(G(b,N + n) + X(t,b,N + n)) } }
def forward_algorithm<T>(T(B,L,S) Emit, T(S,S) Move) -> (Total) {
  A(b,s) = Emit(b,0,s)
  for t in 1:L {
    Top(b,s) max=! A(b,r) + Move(r,s)
    Z(b,s) +=! exp(A(b,r) + Move(r,s) - Top(b,s))
    A(b,s) = log(Z(b,s)) + Top(b,s) + Emit(b,t,s) }
  Total(b) +=! A(b,s) }
def solve_lower<T>(T(B,N,N) A, T(B,N) R) -> (T(B,N) X) {
  for i in 0:N { Known(b) +=! A(b,i,j) * X(b,j) where j < i  X(b,i) = (R(b,i) - Known(b)) / (3 + A(b,i,i)) } }
def wave<T>(T(M,N) Start) -> (U) {
  U(i,j) = Start(i,j)
  Old(i,j) = Start(i,j)
  for t in 0:12 {
    New(i,j) = U(i,j)
    New(i,j) = 2 * U(i,j) - Old(i,j) + 0.1 * (U(i - 1,j) + U(i + 1,j) + U(i,j - 1) + U(i,j + 1) - 4 * U(i,j))
    Old(i,j) = U(i,j)
    U(i,j) = New(i,j) } }
def common(int32(N) A, int32(M) B) -> (int32(N + 1,M + 1) D) {
  for i in 1:N + 1 { for j in 1:M + 1 { D(i,j) = A(i - 1) == B(j - 1) ? D(i - 1,j - 1) + 1 : max(D(i - 1,j), D(i,j - 1)) } } }
def heat(float(M,N) Start, int32 steps) -> (U) {
  U(i,j) = Start(i,j)
  for t in 0:steps { U(i,j) = 0.25 * (U(i - 1,j) + U(i + 1,j) + U(i,j - 1) + U(i,j + 1)) } }
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
BY_HOST = tc.MappingOptions().outerScheduleFusionStrategy("Min")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


def smoothed(x, keep):
    states = [torch.zeros_like(x[:, 0])]
    for t in range(x.shape[1]):
        states.append(keep[:, t] * states[-1] + x[:, t])
    return torch.stack(states[1:], 1)


def oscillator(x, a):
    states = [torch.zeros_like(x[:, 0])] * 2
    for t in range(x.shape[1]):
        states.append(x[:, t] + a[0] * states[-1] + a[1] * states[-2])
    return torch.stack(states[2:], 1)


def gru(x, w):
    h = x.new_zeros(x.shape[1], w.shape[1])
    for step in x:
        z, candidate = (h @ w.T + step).chunk(2, 1)
        h = torch.lerp(candidate.tanh(), h, z.sigmoid())
    return h


def forward_algorithm(emit, move):
    a = emit[:, 0]
    for t in range(1, emit.shape[1]):
        a = (a[:, :, None] + move).logsumexp(1) + emit[:, t]
    return a.sum(1)


def solve_lower(a, r):
    return torch.linalg.solve_triangular(a + 3 * torch.eye(a.shape[1]).to(a), r[..., None], upper=False)[..., 0]


def neighbours(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def wave(u):
    old = u
    for _ in range(12):
        new = u.clone()
        new[1:-1, 1:-1] = (1.6 * u - old)[1:-1, 1:-1] + 0.1 * neighbours(u)
        old, u = u, new
    return u


def heat(u, steps):
    u = u.clone()
    for _ in range(steps):
        u[1:-1, 1:-1] = neighbours(u) / 4
    return u


PEERS = {
    "smoothed": (smoothed, [(3, 2500), (3, 2500)]),
    "running_sum": (lambda x: x.cumsum(1), [(5, 3001)]),
    "running_sum_by_choice": (lambda x: x.cumsum(1), [(700, 45)]),
    "peak_to_come": (lambda x: x.flip(1).cummax(1).values.flip(1), [(9, 130)]),
    "oscillator": (oscillator, [(4, 900), (2, 4)]),
    "gru": (gru, [(11, 20, 96), (96, 48)]),
    "forward_algorithm": (forward_algorithm, [(6, 17, 12), (12, 12)]),
    "solve_lower": (solve_lower, [(7, 19, 19), (7, 19)]),
    "wave": (wave, [(70, 150)]),
}


@pytest.mark.parametrize("name", PEERS)
def test_values_and_gradients_are_those_of_torch(device, name):
    peer, shapes = PEERS[name]
    inputs = [torch.randn(shape, dtype=torch.double, device=device).mul(0.3).requires_grad_() for shape in shapes]
    y, expected = getattr(tc.define(SOURCE), name)(*inputs), peer(*inputs)
    torch.testing.assert_close(y, expected)
    given = torch.randn_like(y)
    torch.testing.assert_close(torch.autograd.grad(y, inputs, given), torch.autograd.grad(expected, inputs, given))


def test_a_loop_has_second_derivatives(device):
    inputs = [torch.randn(2, 5, dtype=torch.double, device=device, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(tc.define(SOURCE).smoothed, inputs)


def explained(name, *inputs, source=SOURCE, options=None, **keywords):
    factory = options and (lambda *_: options)
    return getattr(tc.define(source, factory), name).explain(*inputs, target="sm_90", **keywords)


def floats(*shape):
    return np.empty(shape, "float32")


@pytest.mark.parametrize("name, inputs", [("smoothed", 2), ("running_sum", 1), ("running_sum_by_choice", 1)])
def test_a_linear_recurrence_and_its_gradient_are_scans(name, inputs):
    x = floats(2, 1_000_000)
    assert "as a scan" in explained(name, *[x] * inputs)
    backward = explained(f"{name}_backward", *[x] * (inputs + 1), source=tc.gradient(SOURCE, f"{name}<T=float>"))
    assert "as a scan" in backward and "the host runs" not in backward


def test_explain_names_the_dependence_and_the_schedule_that_it_forces():
    a = np.zeros(20_000, "int32")
    text = explained("common", a, a)
    assert "'for i in 1:N + 1' is sequential: 'D' has the dependence" in text
    assert "with the same i + j run together" in text or "as a wavefront" in text
    assert "with a halo of" in explained("heat", floats(2048, 2048), 50)
    assert "the host runs it in the loop t" in explained("heat", floats(2048, 2048), 50, options=BY_HOST)
    forbidden = tc.MappingOptions().outerScheduleAllowSkewing(False)
    assert "with a halo of" not in explained("heat", floats(2048, 2048), 50, options=forbidden)


@pytest.mark.parametrize("options", [None, BY_HOST], ids=["default", "by the host"])
def test_the_code_does_not_grow_with_the_trip_count(options):
    few, many = (explained("heat", floats(1024, 1024), n, options=options, stage="source") for n in (960, 960_000_000))
    assert len(many) < 1.2 * len(few)


@pytest.mark.parametrize("options", [None, BY_HOST], ids=["default", "by the host"])
def test_a_trip_count_may_be_a_parameter(device, options, caplog):
    caplog.set_level(logging.INFO, "tensor_comprehensions")
    function = tc.define(SOURCE, options and (lambda *_: options), dynamic=["steps"]).heat
    u = torch.randn(300, 200, device=device)
    for steps in (20, 17, 33, 64):
        torch.testing.assert_close(function(u, steps), heat(u, steps))
    assert sum(message.startswith("compiled") for message in caplog.messages) <= 1
    for steps in (7, 2, 1, 0, -3):
        torch.testing.assert_close(function(u, steps), heat(u, steps))


def test_a_loop_of_the_host_is_a_hit_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.setenv("TC_CACHE_DIR", str(tmp_path))
    script = f"""if True:
        import numpy as np, tensor_comprehensions as tc
        u = np.arange(600, dtype="float32").reshape(20, 30) ** 2
        options = tc.MappingOptions().outerScheduleFusionStrategy("Min")
        print(tc.compile({SOURCE!r}, "heat", options, u, 5)(u, 5).sum(dtype="float64"))"""
    expected = heat(torch.arange(600.0).reshape(20, 30) ** 2, 5).double().sum().item()
    for _ in range(2):
        assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(expected, 1e-6)
        monkeypatch.setenv("CC", "false")


def test_tuning_keeps_the_result(device):
    x, keep = torch.randn(3, 5000, device=device), torch.rand(3, 5000, device=device)
    options = tc.autotune(SOURCE, "smoothed", x, keep, tuner_config=tc.TunerConfig().seconds(2))
    torch.testing.assert_close(tc.compile(SOURCE, "smoothed", options, x, keep)(x, keep), smoothed(x, keep))


@needs_gpu
@pytest.mark.parametrize("name, shapes", [("running_sum", [(1, 5_000_000)]), ("gru", [(9, 64, 1024), (1024, 512)])])
def test_a_loop_gives_the_same_bits_in_a_graph(name, shapes):
    function, inputs = getattr(tc.define(SOURCE), name), [torch.randn(shape, device="cuda") for shape in shapes]
    first, graph = function(*inputs), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = function(*inputs)
    for _ in range(5):
        graph.replay()
        assert torch.equal(captured, first)


def test_a_prefix_sum_takes_linear_time():
    running_sum, x = tc.define(SOURCE).running_sum, np.ones((1, 3_000_000), "float32")
    running_sum(x)
    start = time.perf_counter()
    assert running_sum(x)[0, -1] == x.size
    assert time.perf_counter() - start < 1
