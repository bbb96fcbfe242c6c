"""Gradients that recompute, against torch in `double`: what is saved, how large the error is, and how much memory it takes."""

import subprocess

import numpy as np
import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")
F = torch.nn.functional

SOURCE = """
def causal<T>(T(H,S,D) Q, T(H,S,D) K, T(H,S,D) V) -> (T(H,S,D) O) {
  Score(h,i,j) +=! float(Q(h,i,d)) * K(h,j,d) * rsqrt(D)
  Top(h,i) max=! Score(h,i,j) where j <= i
  E(h,i,j) = exp(Score(h,i,j) - Top(h,i)) where j <= i
  Z(h,i) +=! E(h,i,j)
  O(h,i,d) +=! E(h,i,j) / Z(h,i) * V(h,j,d) }
def gated<T>(T(H,S,D) Q, T(H,S,D) K, T(H,S,D) V) -> (O) {
  Score(h,i,j) +=! Q(h,i,d) * K(h,j,d)
  O(h,i,d) +=! sigmoid(Score(h,i,j)) * V(h,j,d) }
def sloped(float(H,S,D) Q, float(G,S,D) K, float(G,S,C) V, float(H) Slope, float Heat) -> (O) {
  Dot(h,i,j) +=! Q(h,i,d) * K(h / (H / G),j,d)
  Score(h,i,j) = Dot(h,i,j) / Heat - Slope(h) * (i - j) + (j <= i ? 0 : -inf)
  Top(h,i) max=! Score(h,i,j)
  Z(h,i) +=! exp(Score(h,i,j) - Top(h,i))
  L(h,i) = Top(h,i) + log(Z(h,i))
  O(h,i,c) +=! exp(Score(h,i,j) - L(h,i)) * V(h / (H / G),j,c) }
def padded(float(S,D) Q, float(S,D) K, float(S,D) V, int32 length) -> (O) {
  Score(i,j) +=! Q(i,d) * K(j,d)
  Top(i) max=! Score(i,j) where i < length, j < length
  E(i,j) = exp(Score(i,j) - Top(i)) where i < length, j < length
  Z(i) +=! E(i,j)
  O(i,d) +=! E(i,j) / Z(i) * V(j,d) where i < length }
def smooth(float(M,D) X, float(N,D) Y, float(N,C) V) -> (O) {
  Apart(m,n) +=! (X(m,d) - Y(n,d)) * (X(m,d) - Y(n,d))
  O(m,c) +=! exp(-Apart(m,n) / D) * V(n,c) }
def loss(bfloat16(M,K) X, bfloat16(V,K) W, int64(M) Label) -> (Loss) {
  Logit(m,v) +=! float(X(m,k)) * W(v,k)
  Top(m) max=! Logit(m,v)
  Z(m) +=! exp(Logit(m,v) - Top(m))
  Loss(m) = log(Z(m)) + Top(m) - Logit(m,Label(m)) }
def pool(float(C,H,W) X) -> (Y) {
  Y(c,h,w) max=! 2 * h + r >= 1 && 2 * w + s >= 1 ? X(c,2 * h + r - 1,2 * w + s - 1) : -inf
    where h in 0:H / 2, w in 0:W / 2, r in 0:3, s in 0:3 }
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(scope="module")
def ops():
    return tc.define(SOURCE, dynamic=False)


def step(function, inputs, seed=None):
    """The result, the gradients, and the tensors that were saved beside the inputs."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x for x in inputs]
    leaves, saved = [x for x in inputs if torch.is_tensor(x) and x.requires_grad], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = function(*inputs)
    seed = torch.linspace(-1, 2, result.numel()).view(result.shape).bfloat16() if seed is None else seed
    gradients = torch.autograd.grad(result, leaves, seed.to(result))
    return [result.detach(), *gradients], [x for x in saved if all(x is not given for given in inputs)]


def errors(results, exact):
    return [((x.double() - y).norm() / y.norm()).item() for x, y in zip(results, exact, strict=True)]


def doubled(inputs):
    return [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]


def causal(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def flash(*inputs):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return causal(*inputs)


def sloped(q, k, v, slope, heat):
    k, v = (x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    gap = torch.arange(q.shape[1], device=q.device)[:, None] - torch.arange(q.shape[1], device=q.device)
    return (q @ k.mT / heat - slope[:, None, None] * gap).masked_fill(gap < 0, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize(
    "name, peer, shapes",
    [
        ("gated", lambda q, k, v: (q @ k.mT).sigmoid() @ v, [(2, 300, 16)] * 3),
        ("sloped", sloped, [(4, 300, 24), (2, 300, 24), (2, 300, 16), (4,), ()]),
        ("smooth", lambda x, y, v: (-torch.cdist(x, y).square() / 12).exp() @ v, [(300, 12), (400, 12), (400, 9)]),
    ],
)
def test_nothing_is_saved_for_pairs_of_rows_and_keys(ops, device, name, peer, shapes):
    inputs = [
        torch.randn(shape, device=device) if len(shape) > 1 else torch.rand(shape, device=device) + 1
        for shape in shapes
    ]
    results, saved = step(getattr(ops, name), inputs)
    assert max(errors(results, step(peer, doubled(inputs))[0])) < 1e-4
    assert all(x.numel() <= results[0].numel() for x in saved)


def test_a_small_product_is_saved(ops):
    _, saved = step(ops.gated, [torch.randn(2, 20, 64)] * 3)
    assert [x.shape for x in saved] == [(2, 20, 20)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_error_is_within_twice_that_of_flash_attention(ops, device, dtype):
    inputs = [torch.randn(2, 1024 if device == "cuda" else 256, 64, device=device).to(dtype) for _ in range(3)]
    seed = torch.randn_like(inputs[0])
    exact = step(causal, doubled(inputs), seed)[0]
    ours, theirs = (errors(step(function, inputs, seed)[0], exact) for function in (ops.causal, flash))
    assert all(own < 2 * other for own, other in zip(ours, theirs)), (ours, theirs)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_so_is_that_of_the_chains_in_the_emulator(root, tmp_path, target):
    torch.manual_seed(0)
    *inputs, seed = (torch.randn(1, 192, 32).half() for _ in range(4))
    for name, array in zip(["Q", "K", "V", "dO"], [*inputs, seed]):
        np.save(tmp_path / name, array.numpy())
    (tmp_path / "f.tc").write_text(tc.gradient(SOURCE, "causal<T=half>", save=True))
    (tmp_path / "f.txt").write_text(str(tc.MappingOptions().scheduleFusionStrategy("Max")))
    for entry, given in [("forward", "Q K V"), ("backward", "Q K V Top Z O dO")]:
        words = ["f.tc", f"--entry=causal_{entry}", "--options=f.txt", f"--target={target}"]
        words += [f"{name}={name}.npy" for name in given.split()]
        command = [root / "build/bin/tensorc", "explain", *words]
        assert "chain on tensor cores" in subprocess.check_output(command, cwd=tmp_path, text=True)
        subprocess.run([command[0], "run", *words, "--out=.", "--device=emulator"], cwd=tmp_path, check=True)
    exact = step(causal, doubled(inputs), seed)[0]
    ours = errors([torch.from_numpy(np.load(tmp_path / f"{name}.npy")) for name in ("O", "dQ", "dK", "dV")], exact)
    theirs = errors(step(flash, inputs, seed)[0], exact)
    assert all(own < 2 * other for own, other in zip(ours, theirs)), (ours, theirs)


def test_rows_without_keys_pass_on_nothing(ops, device):
    inputs = [torch.randn(150, 16, device=device) for _ in range(3)]
    seed = torch.randn(150, 16, device=device)
    results = step(ops.padded, [*inputs, 100], seed)[0]
    exact = step(lambda q, k, v: (q @ k.T).softmax(-1) @ v, [x[:100].double() for x in inputs], seed[:100])[0]
    assert max(errors([x[:100] for x in results], exact)) < 1e-5
    assert all(x[100:].eq(0).all() for x in results)


@pytest.mark.parametrize("width, saves", [(64, False), (1024, True)])
def test_a_wide_layer_into_a_loss_saves_its_exponentials_in_16_bits(ops, device, width, saves):
    rows, classes = (2048, 16384) if device == "cuda" else (24, 200)
    w = (torch.randn(classes, width, device=device) / width**0.5).bfloat16()
    label = torch.randint(classes, [rows], device=device)
    # Most labels are predicted with confidence, where the gradient is a small difference.
    x = (torch.randn(rows, width, device=device) + 12 * w[label] * (label[:, None] % 4 > 0)).bfloat16()
    results, saved = step(ops.loss, [x, w, label])
    exact = step(lambda x, w, label: F.cross_entropy(x @ w.T, label, reduction="none"), doubled([x, w, label]))[0]
    assert max(errors(results, exact)) < 6e-3
    assert [one.dtype for one in saved if one.shape == (rows, classes)] == [torch.bfloat16] * saves


def test_max_pooling_saves_a_bit_for_each_term(ops, device):
    x = torch.randn(3, 10, 14, device=device)
    results, saved = step(ops.pool, [x])
    assert max(errors(results, step(lambda x: F.max_pool2d(x, 3, 2, 1), [x.double()])[0])) < 1e-6
    assert [(one.dtype, one.shape) for one in saved] == [(torch.int16, (3, 5, 7))]
    (_, shared), _ = step(ops.pool, [torch.ones(1, 2, 2, device=device)], torch.ones(1, 1, 1))
    assert shared.tolist() == [[[0.25, 0.25], [0.25, 0.25]]]


@needs_gpu
def test_65536_tokens_train_in_little_memory_with_the_same_bits_every_time(ops):
    *inputs, seed = (torch.randn(16, 65536, 128, device="cuda", dtype=torch.bfloat16) for _ in range(4))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = step(ops.causal, inputs, seed)[0]
    assert torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in results) < 2e9
    assert all(map(torch.equal, results, step(ops.causal, inputs, seed)[0]))
    # The last rows see all keys, and are the only ones that see the last keys.
    q, k, v = (x[5].double().requires_grad_() for x in inputs)
    mask = torch.ones(64, 65536, dtype=torch.bool, device="cuda").tril(65536 - 64)
    o = F.scaled_dot_product_attention(q[None, -64:], k[None], v[None], mask)[0]
    exact = [o.detach(), *(x[-64:] for x in torch.autograd.grad(o, (q, k, v), seed[5, -64:].double()))]
    assert max(errors([x[5, -64:] for x in results], exact)) < 1e-2


LAYER = """def f(bfloat16(M,K) X, bfloat16(V,K) W, bfloat16(V) Bias, int64(M) Label) -> (Result) {
  Dot(m,v) +=! float(X(m,k)) * W(v,k)
  Logit(m,v) = Dot(m,v) + Bias(v)
  Top(m) max=! Logit(m,v)
  Z(m) +=! exp(Logit(m,v) - Top(m))
  Total(m) = log(Z(m)) + Top(m)
"""
LOSSES = {
    "Result(m) = Label(m) >= 0 ? Total(m) - Logit(m,Label(m)) : 0": lambda s, y: F.cross_entropy(
        s, y, reduction="none"
    ),
    "Result +=! Label(m) < 0 ? 0 : (Total(m) - Logit(m,Label(m))) / M": (
        lambda s, y: F.cross_entropy(s, y, reduction="sum") / len(y)
    ),
    "Result(m) = Total(m) * Total(m)": lambda s, y: s.logsumexp(1) ** 2,
    "Mean(m) +=! Logit(m,v) / V  Result(m) = Total(m) - Mean(m)": lambda s, y: s.logsumexp(1) - s.mean(1),
}


def layer_inputs(device):
    x, w = (torch.randn(n, 1024, device=device).bfloat16() for n in (9, 70))
    label = torch.tensor([3, -100, 69, 0, 5, -100, 5, 5, 41], device=device)
    return [x, w / 16, torch.randn(70, device=device).bfloat16(), label]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_of_a_wide_layer_saves_its_jacobian(device, loss):
    inputs = layer_inputs(device)
    results, saved = step(tc.define(LAYER + loss + "}").f, inputs)
    exact, _ = step(
        lambda x, w, b, y: LOSSES[loss](F.linear(x, w, b), y), [*(x.double() for x in inputs[:3]), inputs[3]]
    )
    assert max(errors(results, exact)) < 6e-3
    assert [(x.dtype, x.shape) for x in saved] == [(torch.bfloat16, (9, 70))]


def test_a_row_that_a_loss_ignores_has_no_gradient_whatever_its_seed(device):
    inputs = layer_inputs(device)
    function = tc.define(LAYER + next(iter(LOSSES)) + "}").f
    seed = torch.ones(9, device=device)
    usual, _ = step(function, inputs, seed)
    results, _ = step(function, inputs, torch.where(inputs[3] < 0, torch.inf, seed))
    assert all(torch.equal(x, y) for x, y in zip(results, usual, strict=True))
