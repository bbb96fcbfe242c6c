"""What the compiler does for speed must not change an answer by more than rounding."""

import os

import numpy as np
import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPUS = ["emulator", pytest.param("cuda", marks=needs_gpu)]


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param


def compiled(source, inputs, device, options):
    inputs = [torch.as_tensor(x).to("cuda" if device == "cuda" else "cpu") for x in inputs]
    return tc.compile(source, "f", options, *inputs, device="emulator" if device == "emulator" else None), inputs


def run(source, *inputs, device, options=None):
    executor, inputs = compiled(source, inputs, device, options)
    result = executor(*inputs).cpu()
    return (result.float() if result.dtype == torch.bfloat16 else result).numpy()


def on(tile_operation):
    return tc.MappingOptions.from_text(f"mapper: chain tile_operation: {tile_operation}")


@pytest.mark.parametrize(
    "statements",
    [
        "Y(n) = int32(X(n) / 41)",
        "Y(n) = X(n) / 41",
        "Y(n) = fdivide(X(n), 41)",
        "Y(n) = X(n) / sqrt(1681.0)",
        "Y(n) = X(n) / X(1)",
        "Y(n) = -(X(n) / -X(1))",
        "Y(n) = X(n) / 41 - n + n",
        "Y(n) +=! X(n) / 41 * (k == 2) where k in 0:9",
    ],
)
def test_a_whole_quotient_is_whole(statements, device):
    source = f"def f(float(N) X) -> (Y) {{ {statements} }}"
    np.testing.assert_array_equal(run(source, 41 * np.arange(4096, dtype="float32"), device=device), np.arange(4096))


def test_a_whole_quotient_is_whole_where_only_16_bits_are_stored(device):
    source = "def f(bfloat16(N) X, bfloat16(N) D) -> (Y) { Y(n) = bfloat16(X(n) / D(n) - 1) }"
    x = torch.arange(1, 256).bfloat16()
    np.testing.assert_array_equal(run(source, x, x, device=device), np.zeros(255))


def test_a_quotient_that_is_compared_is_ieee_where_only_16_bits_are_stored(device):
    source = "def f(half(N) X) -> (half(N) Y) { Y(n) = d / d == 1 ? X(n) : 0 where d = 1 + exp(X(n)) }"
    x = np.linspace(-4, 4, 200, dtype="float16")
    np.testing.assert_array_equal(run(source, x, device=device), x)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_quotient_in_the_subscript_of_a_scatter_is_ieee(kind, device):
    source = f"def f({kind}(N) X) -> (int32(64) Y) {{ Y(int32(fdivide(X(n), 41))) +=! 1 }}"
    np.testing.assert_array_equal(run(source, 41 * np.arange(64, dtype=kind), device=device), np.ones(64))


def test_a_shared_divisor_gives_what_ieee_gives(device):
    edges = [0, 1e-45, 1e-40, 1.2e-38, 1e-30, 1e-10, 1, 3, 41, 1e10, 1e30, 3.4e38, np.inf, np.nan]
    divisors = np.float32(edges + [-x for x in edges])
    dividends = np.concatenate([divisors, np.random.default_rng(0).standard_normal(100, "float32")])
    source = "def f(float(N) X, float(M) D) -> (Y) { Y(m,n) = X(n) / D(m) }"
    got = run(source, dividends, divisors, device=device)
    with np.errstate(all="ignore"):
        want = dividends / divisors[:, None]
    np.testing.assert_allclose(got, want, rtol=0, atol=2.0**-125)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_a_maximum_divided_by_itself_equals_one(device):
    source = "def f(float(M,N) X) -> (Y) { Top(m) max=! X(m,n)  Y(m,n) = X(m,n) / Top(m) == 1 }"
    x = np.random.default_rng(0).random((200, 64), "float32")
    np.testing.assert_array_equal(run(source, x, device=device), x / x.max(1, keepdims=True) == 1)


def test_a_huge_divisor_works_while_denormals_are_flushed(in_child):
    def quotients():
        torch.set_flush_denormal(True)  # the reciprocal of 3e38 is one
        divide = tc.define("def divide(float(M,N) X, float(M) D) -> (Y) { Y(m,n) = X(m,n) / D(m) }").divide
        return divide(torch.full((2, 64), 3e38), torch.full((2,), 3e38)).tolist()

    np.testing.assert_array_equal(in_child(quotients), np.ones((2, 64)))


def test_a_long_scattered_sum_is_as_accurate_as_any_other(device):
    terms = 400_000 if device == "emulator" else 5_000_000
    source = "def f(float(N) X, int32(N) I) -> (float(2) Y) { Y(I(n)) +=! X(n) }"
    got = run(source, np.full(terms, 0.1, "float32"), np.zeros(terms, "int32"), device=device)
    np.testing.assert_allclose(got, [terms / 10, 0], rtol=3e-4)


@pytest.mark.parametrize("rows", [3, 60_000, 200_000])
@pytest.mark.parametrize("share", [0, 0.9], ids=["even", "skewed"])
def test_a_long_scatter_of_rows_is_accurate_and_keeps_its_start(rows, share, device):
    rng, terms, width = np.random.default_rng(0), 80_000, 16 if device == "emulator" else 128
    places = np.where(rng.random(terms) < share, rows - 1, rng.integers(0, rows, terms))
    source = """def f(float(N,D) X, int64(N) I, float(V,D) Start) -> (Y) {
      Y(v,d) = Start(v,d)
      Y(I(n),d) += X(n,d)
    }"""
    got = run(source, torch.full((terms, width), 0.1), places, torch.ones(rows, width), device=device)
    want = 1 + np.bincount(places, minlength=rows)[:, None] * np.full(width, 0.1)
    np.testing.assert_allclose(got, want, rtol=3e-4)


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    "exponent", ["L(m,n) - Top(m)", "L(m,n) + -Top(m)", "2 * L(m,n) - 2 * Top(m)", "L(m,n) - (Top(m) + 0 * S(m,n))"]
)
@pytest.mark.parametrize("masked", ["n < m ? S(m,n) : -inf", "S(m,n) + (n < m ? 0 : -inf)"])
def test_a_chain_keeps_the_nan_of_a_fully_masked_row(masked, exponent, device):
    """In row 0, E is exp(-inf - -inf): NaN and not 0, so its terms may not be dropped."""
    source = f"""def f(float(M,K) Q, float(N,K) Keys, float(M,D) G) -> (Y) {{
      S(m,n) +=! Q(m,k) * Keys(n,k)
      L(m,n) = {masked}
      Top(m) max=! L(m,n)
      E(m,n) = exp({exponent})
      Y(n,d) +=! E(m,n) * G(m,d)
    }}"""
    x, options = np.ones((8, 16), "float32"), tc.MappingOptions().scheduleFusionStrategy("Max")
    np.testing.assert_array_equal(run(source, x, x, x, device=device, options=options), np.full((8, 16), np.nan))


@pytest.mark.parametrize("device", GPUS)
def test_a_chain_keeps_the_nan_of_a_row_whose_sum_is_masked(device):
    source = """def f(float(M,K) Q, float(N,K) Keys, float(M,D) G) -> (Y) {
      S(m,n) +=! Q(m,k) * Keys(n,k)
      P(m,n) = n < m ? exp(S(m,n)) : 0
      Z(m) +=! P(m,n)
      Y(n,d) +=! P(m,n) / Z(m) * G(m,d)
    }"""
    x, options = np.ones((8, 16), "float32"), tc.MappingOptions().scheduleFusionStrategy("Max")
    np.testing.assert_array_equal(run(source, x, x, x, device=device, options=options), np.full((8, 16), np.nan))


ATTENTION = """def f({0}(M,K) Q, {0}(N,K) Keys, {0}(N,E) V) -> (O) {{
  S(m,n) +=! float(Q(m,k)) * Keys(n,k)
  Top(m) max=! S(m,n)
  P(m,n) = exp(S(m,n) - Top(m))
  Z(m) +=! P(m,n)
  W(m,n) = {0}(P(m,n) / Z(m))
  O(m,e) +=! float(W(m,n)) * V(n,e)
}}"""


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    "kind, options",
    [
        ("float", None),
        ("float", tc.MappingOptions().exactMath(True)),
        ("float", on("registers")),
        ("bfloat16", on("mma")),
        ("bfloat16", on("wgmma")),
        ("bfloat16", on("wgmma").exactMath(True)),
    ],
)
@pytest.mark.parametrize("value", [2.0**126, 2.0**-100])
def test_a_chain_brings_no_new_overflow(kind, options, value, device):
    """The factor 1 / Z may leave the sum only where that brings no new overflow."""
    dtype = torch.float32 if kind == "float" else torch.bfloat16
    q, v = torch.zeros(512, 16, dtype=dtype), torch.full((512, 16), value, dtype=dtype)
    got = run(ATTENTION.format(kind), q, q, v, device=device, options=options)
    np.testing.assert_allclose(got, np.full((512, 16), value), rtol=1e-4)


@pytest.mark.parametrize("device", GPUS)
def test_weights_that_are_rounded_to_half_bring_no_new_overflow(device):
    source = ATTENTION.format("float").replace("W(m,n) = float(", "W(m,n) = half(")
    q, v = torch.zeros(64, 16), torch.full((64, 16), 1e37)
    got = run(source, q, q, v, device=device, options=tc.MappingOptions().scheduleFusionStrategy("Max"))
    np.testing.assert_allclose(got, v, rtol=1e-4)


def test_a_sum_that_is_split_with_its_maximum_brings_no_new_overflow(device):
    source = "def f(float(N) X, float(N) V) -> (S) { Top max=! X(n)  S +=! V(n) * exp(X(n) - Top) }"
    x, v = np.zeros(4096, "float32"), np.full(4096, 1e37, "float32")
    x[-1], v[-1] = 50, 0
    got = run(source, x, v, device=device, options=tc.MappingOptions.from_text("split: 4"))
    np.testing.assert_allclose(got, 4095 * 1e37 * np.exp(-50), rtol=1e-4)


PRODUCT = "def f(bfloat16(S,M,K) A, bfloat16(K,N) B, int32(L) I) -> (Y) {{ {} }}"


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    "statement, tile_operation",
    [
        ("Y(l,k) = float(A(0,I(l),k))", None),
        ("Y(l) +=! float(A(1,I(l),k))", None),
        ("T(m,n) +=! float(A(0,m,k)) * B(k,n)  Z(m) +=! exp(T(m,n))  Y(l) = log(Z(l)) - T(l,I(l))", None),
        *(("Y(l,n) +=! float(A(0,I(l),k)) * B(k,n)", kind) for kind in ["registers", "mma", "wgmma"]),
        *(("Y(l,m,n) +=! float(A(I(l),m,k)) * B(k,n)", kind) for kind in ["mma", "wgmma"]),
        *(("Y(l,m,n) +=! float(A(I(l),m,k)) * A(l,n,k)", kind) for kind in ["mma", "wgmma"]),
    ],
)
def test_a_read_out_of_bounds_gives_nan_and_an_error(statement, tile_operation, device):
    arrays = torch.ones(64, 64, 64).bfloat16() / 8, torch.ones(64, 64).bfloat16() / 8, torch.arange(64).int()
    arrays[2][5] = 64
    options = tile_operation and tc.MappingOptions.from_text(f"tile_operation: {tile_operation}")
    executor, inputs = compiled(PRODUCT.format(statement), arrays, device, options)
    result = executor(*inputs[:2], inputs[2] % 64)
    right = result.clone()
    with pytest.raises(tc.Error, match="out of bounds"):
        executor(*inputs, outputs=result)
        torch.cuda.synchronize()
        executor.check()
    right[5] = torch.nan
    torch.testing.assert_close(result, right, equal_nan=True)


FILTERS = {
    "plain": ("{c} * X(i + {k})", lambda x, k: x[k : k + 2000]),
    "padded": ("{c} * (i >= {k} ? X(i - {k}) : 0)", lambda x, k: np.pad(x, (k, 0))[:2000]),
    "gathered": ("{c} * X((I(i) + {k}) % N)", lambda x, k: x[k : k + 2000]),
}


@pytest.mark.parametrize("form", ["Y(i) = {}", "Y(i) = I(i) >= 0 ? {} : 0", "Y(i) +=! ({}) * (j == 1)"])
@pytest.mark.parametrize("kind", FILTERS)
def test_a_long_statement_is_right(kind, form, device):
    term, taps = FILTERS[kind]
    count = 500
    terms = " + ".join(term.format(c=k % 7 - 3, k=k) for k in range(count))
    source = f"def f(float(N) X, int32(M) I) -> (Y) {{ {form.format(terms)} where i in 0:M, j in 0:2 }}"
    x = np.random.default_rng(0).integers(-3, 4, 3000).astype("float32")
    got = run(source, x, np.arange(2000, dtype="int32"), device=device)
    np.testing.assert_array_equal(got, sum((k % 7 - 3) * taps(x, k) for k in range(count)))


def test_a_long_statement_checks_only_the_reads_that_its_guard_lets_happen(device):
    terms = " + ".join(f"X(I(i) + {k})" for k in range(400))
    source = f"def f(float(N) X, int32(M) I) -> (Y) {{ Y(i) = I(i) >= 0 ? {terms} : -1 }}"
    got = run(source, np.ones(500, "float32"), np.int32([0, -1000, 7]), device=device)
    np.testing.assert_array_equal(got, [400, -1, 400])


@pytest.mark.parametrize("joint", [" + ", "  Y(i) += "], ids=["terms", "statements"])
def test_the_time_to_compile_a_filter_follows_its_length(joint):
    def processor_seconds(count):
        terms = joint.join(f"{k + 0.5} * X(i + {k})" for k in range(count))
        source = f"def f(float(N) X) -> (float(100000) Y) {{ Y(i) = {terms} }}"
        start = sum(os.times()[:4])
        tc.compile(source, "f", None, np.ones(102_000, "float32"))
        return sum(os.times()[:4]) - start

    assert processor_seconds(1000) < 2 * 10 * processor_seconds(100)


@pytest.mark.parametrize("operator", ["/", "%", "<<", ">>", "|", "&"])
@pytest.mark.parametrize("operands", ["X(n) # (n + 1)", "X(n) # (N - n)", "X(n) # -n", "n # X(n)", "12 # int32(n + 1)"])
def test_integer_arithmetic_on_an_index_with_no_points(operator, operands):
    source = f"def f(int32(N) X) -> (Y) {{ Y() +=! X(n) + int32({operands.replace('#', operator)}) }}"
    assert run(source, np.zeros(0, np.int32), device="emulator") == 0
