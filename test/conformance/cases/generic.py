"""The rules of docs/language.md about functions and generic defs."""

import numpy as np
from harness import FLOAT8, Cases, from_float8, given, to_bfloat16

CASES = Cases()
INF, NAN = np.inf, np.nan


def normal(dtype, *shape):
    def draw(rng):
        values = rng.standard_normal(shape)
        return to_bfloat16(values) if dtype == "bfloat16" else values.astype(dtype)

    return draw


# Functions


@CASES.computed(
    """def silu(float x) -> (y) { y = x * sigmoid(x) }
    def gate<T>(T(..., 2 * N) X) -> (T(..., N) Y) { Y(..., n) = silu(X(..., n)) * X(..., N + n) where n in 0:N }""",
    given(X=normal("bfloat16", 3, 5, 74)),
    "bfloat16",
    entry="gate",
)
def swiglu_through_a_function(X):
    return {"Y": X[..., :37] / (1 + np.exp(-X[..., :37])) * X[..., 37:]}


CASES.exactly(
    "functions_in_any_expression",
    """def square(int32 x) -> (y) { y = x * x }
    def odd(int32 x) -> (bool y) { y = x % 2 == 1 }
    def norm(int32 a, int32 b) -> (y) { t = square(a)  y = square(b)  y = y + t }
    def billions(int32 n) -> (y) { y = n * 1000000000 }
    def f(int32(N) X) -> (Nested, Sum, Found, Chosen, Wrapped, Constant) {
      Nested(i) = norm(square(X(i)), i + 1)
      Sum +=! norm(X(i), X(j))
      Found(i) = X(at) where at = square(i) % N, i in 0:N
      Chosen(i) = odd(X(i)) ? X(i) : 0
      Wrapped(i) = billions(X(i))
      Constant = billions(5) }  # a call statement, in which n is a constant""",
    given(X=np.int32([2, -1, 5, 0, -2])),
    "f",
    Nested=np.int32([17, 5, 634, 16, 41]), Sum=np.int32(340), Found=np.int32([2, -1, -2, -2, -1]),
    Chosen=np.int32([0, -1, 5, 0, 0]), Wrapped=np.int32([2e9, -1e9, 5e9 - 2**32, 0, -2e9]), Constant=np.int64(5e9),
)  # fmt: skip
CASES.exactly(
    "arguments_are_stored_where_the_call_is",
    """def narrow(half x) -> (float y) { y = x }
    def real(float x) -> (y) { y = x / 2 }
    def word(int32 x) -> (y) { y = x }
    def byte(int8 x) -> (y) { y = x }
    def pick(bool c, float a, float b) -> (y) { y = c ? a : b }
    def f(float(N) X, int8(N) B) -> (Rounded, Halved, Widened, Fits, Guarded, Unguarded) {
      Rounded(i) = narrow(X(i))
      Halved(i) = real(B(i))
      Widened(i) = word(B(i) * B(i))
      Fits(i) = max(B(i), byte(N + 1))
      Guarded(i) = X(i) + (i > 0 ? real(X(i - 1)) : 0)
      Unguarded(i) = X(i) + pick(i > 0, X(i - 1), 0) }""",
    given(X=np.float32([2049, 2051, 0.5]), B=np.int8([-128, 101, 3])),
    "f",
    Rounded=np.float32([2048, 2052, 0.5]), Halved=np.float32([-64, 50.5, 1.5]), Widened=np.int32([16384, 10201, 9]),
    Fits=np.int8([4, 101, 4]), Guarded=np.float32([2049, 3075.5, 1026]), Unguarded=np.float32([4100, 2051.5]),
)  # fmt: skip

CALLEES = """
def after(int32 count) -> (y) { y = count + 1 }
def total(float(N) X) -> (S) { S +=! X(i) }"""
for name, (statement, fault) in {
    "argument_needs_a_cast": ("Y(i) = after(X(i))", "count"),
    "call_is_data_dependent": ("Y(place) = X(after(place))", "place"),
    "def_with_a_tensor_is_no_function": ("Y(i) = X(i) / total(X)", "total"),
}.items():
    source = f"def f(float(N) X) -> (Y) {{\n  {statement} }}{CALLEES}"
    CASES.refused(name, source, given(X=(5,)), fault, line=2, entry="f")

# Builtins


@CASES.computed(
    """def tanh(float x) -> (y) { y = 7 }
    def sigmoid(float x) -> (y) { y = 2 * sigmoid(x) }
    def abs(float(N) X) -> (S) { S +=! abs(X(i)) }
    def f(float(N) X, float floor) -> (exp, Tensor, Old, Hidden, Length, New, Scalar) {
      exp(i) = 3 * exp(X(i))
      Tensor(i) = exp(N - 1 - i)
      Old(i) = tanh(X(i))
      Hidden(i) = sigmoid(X(i))
      Length = abs(X)
      New(i) = abs(X(i))
      Scalar(y1) = fmax(X(y1), floor) }""",
    given(X=(11,), floor=0.25),
    entry="f",
)
def builtins_are_not_reserved(X, floor):
    """A tensor hides any builtin once it is written. A def hides only a new one, and only where it can be called."""
    tensors = {"exp": 3 * np.exp(X), "Tensor": 3 * np.exp(X[::-1]), "Scalar": np.maximum(X, floor)}
    return {**tensors, "Old": np.tanh(X), "Hidden": 2 / (1 + np.exp(-X)), "Length": np.abs(X).sum(), "New": np.abs(X)}


CASES.exactly(
    "new_builtins",
    """def f(float(N) X, int16(M) I) -> (Size, Clamped, Even, Nan, Inf, Whole, Within, Mirror, Edge) {
      Size(i) = abs(X(i))  Clamped(i) = clamp(X(i), -1, 2)  Even(i) = rint(X(i))
      Nan(i) = isnan(X(i))  Inf(i) = isinf(X(i))
      Whole(m) = abs(I(m))  Within(m) = clamp(I(m), -5, 5)
      Mirror(m) = I(abs(m))
      Edge(m) = I(clamp(m - 1, 0, M - 1)) where m in 0:clamp(abs(M - 8), 0, 9) }""",
    given(X=np.float32([-2.5, 0.5, 1.5, 2.75, -INF, INF, NAN]), I=np.int16([-300, 4, 9])),
    Size=np.float32([2.5, 0.5, 1.5, 2.75, INF, INF, NAN]), Clamped=np.float32([-1, 0.5, 1.5, 2, -1, 2, NAN]),
    Even=np.float32([-2, 0, 2, 3, -INF, INF, NAN]), Nan=np.arange(7) == 6, Inf=np.bool_([0, 0, 0, 0, 1, 1, 0]),
    Whole=np.int16([300, 4, 9]), Within=np.int32([-5, 4, 5]),
    Mirror=np.int16([9, 4, -300, 4, 9]), Edge=np.int16([-300, -300, 4, 9, 9]),
)  # fmt: skip


@CASES.computed(
    """def f(float(N) X) -> (Sigmoid, Softplus) {
      Sigmoid(i) = sigmoid(X(i))
      Softplus(i) = softplus(X(i)) / max(X(i), 1) }""",
    given(X=np.float32(np.outer([1, -1], [0, 0.3, 2, 9, 17, 88, 89, 104, 200, 1e10, 3e38]).ravel())),
)
def sigmoid_and_softplus_stay_finite(X):
    return {"Sigmoid": (1 + np.tanh(X / 2)) / 2, "Softplus": np.logaddexp(0, X) / np.maximum(X, 1)}


CASES.exactly(
    "size_and_subtraction",
    """def f(uint32(M,N) U) -> (int32(N + 2) Sizes, Real, Long) {
      Inner(n) = U(0,n - 1) + U(0,n + 1)
      Sizes(k) = 100 * size(Sizes, 0) + 10 * size(U, 1) + size(Inner, 0) where k in 0:size(U, 0)
      Real(m) = 0.5 where m in 0:M
      Real(m) -= U(m,n)
      Long = int64(1)
      Long -= U(m,0) }""",
    given(U=np.uint32([[1, 2, 3], [40, 50, 60]])),
    Sizes=np.int32([531, 531, 0, 0, 0]), Real=np.float32([-5.5, -149.5]), Long=np.int64(-40),
)  # fmt: skip

# Type variables


@CASES.computed(
    """def larger<T>(T a, T b) -> (T y) { y = a > b ? a : b }
    def f<T, U>(T(N) X, T gain, U(N) H, U shift, int8(N) I, uint8(N) B) -> (T(N) Scaled, Rest, Cast, Short, Mixed) {
      Scaled(i) = gain * X(i)
      Rest = float(shift) - 2048
      Cast(i) = U(I(i))
      Short(i) = larger(I(i), B(i))
      Mixed(i) = larger(H(i), X(i)) }""",
    given(X=normal("f8", 3), gain=0.1, H=normal("f2", 3), shift=2051, I=np.int8([-3, 99, 7]), B=np.uint8([0, 5, 255])),
    {"Scaled": "float64", "Rest": "float32", "Cast": "float16", "Short": "int16", "Mixed": "float64"},
    entry="f",
)
def types_come_from_tensors_or_else_scalars(X, gain, H, shift, I, B):
    """The number given for gain keeps a double's precision, and that for shift is rounded to half."""
    return {"Scaled": 0.1 * X, "Rest": 4, "Cast": I, "Short": [0, 99, 255], "Mixed": np.maximum(H, X)}


@CASES.computed(
    """def f<T, U, Q>(T start, Q(N) Code) -> (T(N) Ramp, U(N) Value) {
      Ramp(i) = start + i
      Value(i) = Code(i) }""",
    given(start=254, Code=np.uint8([0x01, 0x3C, 0x7B, 0xC1, 0x00]).view(FLOAT8)),
    {"Ramp": "bfloat16", "Value": "float32"},
    tolerance=0,
    flags=["--types=T=bfloat16,U=float,Q=float8_e5m2"],
)
def types_from_the_command_line(start, Code):
    return {"Ramp": [254, 255, 256, 256, 258], "Value": from_float8(Code, "float8_e5m2")}


CASES.refused(
    "tensors_disagree_on_a_type",
    "def f<Real>(Real(N) first, Real(N) second) -> (Y) { Y(i) = first(i) + second(i) }",
    given(first=(5,), second=normal("f8", 5)),
    "second",
)
CASES.refused(
    "type_variable_is_not_bound",
    "def f<Wanted>(float(N) X) -> (Wanted(N) Y) { Y(i) = X(i) }",
    given(X=(5,)),
    "Wanted",
)
CASES.refused(
    "type_variable_named_like_a_tensor",
    "def f<Real>(Real(N) X) -> (Y) {\n  Real(i) = 2 * X(i)\n  Y(i) = X(i) }",
    given(X=(5,)),
    "Real",
)

# Any number of dimensions


@CASES.computed(
    """def f<T>(T(B, C, ...) X, bool(...) Mask) -> (Mean, Y, Count, Ones) {
      Mean(c) +=! X(b, c, ...) / (B * size(...))
      Y(..., c, b) = Mask(...) ? X(b, c, ...) - Mean(c) : 0 where c in 0:C, b in 0:B
      Count +=! Mask(...)
      Ones(...) = 1 }""",
    given(X=(2, 7, 3, 5, 3), Mask=lambda rng: rng.random((3, 5, 3)) < 0.6),
    {"Mean": "float32", "Y": "float32", "Count": "int32", "Ones": "int32"},
)
def centring_each_channel(X, Mask):
    mean = X.mean((0, 2, 3, 4))
    centred = (X.transpose(2, 3, 4, 1, 0) - mean[:, None]) * Mask[..., None, None]
    return {"Mean": mean, "Y": centred, "Count": Mask.sum(), "Ones": np.ones(Mask.shape)}


@CASES.computed(
    """def rms_norm<T>(T(..., D) X) -> (T(..., D) Y, Rows) {
      Square(...) +=! float(X(..., d)) * X(..., d)
      Y(..., d) = X(..., d) * rsqrt(Square(...) / D + 1e-5)
      Rows = size(...) }
    def f<T>(T(..., D) Many, double(E) One) -> (A, RowsOfA, B, RowsOfB) {
      A, RowsOfA = rms_norm(Many)
      B, RowsOfB = rms_norm(One) }""",
    given(Many=normal("f2", 3, 5, 67), One=normal("f8", 19)),
    {"A": "float16", "RowsOfA": "int32", "B": "float64", "RowsOfB": "int32"},
    entry="f",
)
def rms_norm_for_two_types_and_ranks(Many, One):
    """The callee's T and `...` are its own, and in the second call `...` is no dimension at all."""
    a, b = (x / np.sqrt((np.float32(x) * x).mean(-1, keepdims=True) + 1e-5) for x in (Many, One))
    return {"A": a, "RowsOfA": 15, "B": b, "RowsOfB": 1}


CASES.refused(
    "inputs_disagree_on_the_dots",
    "def f(float(..., D) first, float(...) second) -> (Y) { Y(..., d) = first(..., d) * second(...) }",
    given(first=(3, 5, 7), second=(5, 3)),
    "second",
)
CASES.refused("dots_twice_in_a_list", "def f(float(...) X) -> (Y) {\n  Y(..., ...) = X(...) }", given(X=(3,)), line=2)

# Sizes of inputs

CASES.exactly(
    "sizes_are_expressions",
    """def f(int32(R + 1) Start, float(step * K - 2, (R + K) / 2) A, float(2 * Z + 3) B, int32 step)
        -> (Length, Solved) {
      Length(r) = Start(r + 1) - Start(r) where r in 0:R
      Solved = 100 * R + 10 * K + Z }""",
    given(Start=np.int32([0, 2, 2, 9, 10]), A=(13, 4), B=(3,), step=3),
    Length=np.int32([2, 0, 7, 1]), Solved=np.int32(450),
)  # fmt: skip
CASES.refused(
    "no_size_fits",
    "def f(float(2 * Half) pairs) -> (Y) { Y(n) = pairs(n) * pairs(Half + n) where n in 0:Half }",
    given(pairs=(7,)),
    "pairs",
)

# Each use is checked

CASES.refused(
    "generic_def_is_checked_for_each_type",
    """def lookup<T>(float(V) table, T(N) At) -> (Y) {
      Y(n) = table(At(n)) }
    def f(float(V) X, int32(N) Whole, float(N) Real) -> (A, B) {
      A = lookup(X, Whole)
      B = lookup(X, Real) }""",
    given(X=(5,), Whole=np.int32([0, 4, 2]), Real=np.float32([0, 4, 2])),
    "table",
    line=2,
    entry="f",
)
