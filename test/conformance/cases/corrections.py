"""Rules that keep a program from silently losing digits, wrapping or dropping terms, and operators that need them."""

import numpy as np
from harness import Cases, given

CASES = Cases()


def doubles(*shape):
    return lambda rng: rng.standard_normal(shape)


def integers(dtype, *shape):
    """From the whole range of the type."""
    return lambda rng: rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


# double stays double


@CASES.computed(
    """def f(double(N) X) -> (Scaled, Wave, Root, Chosen, double(N) Written, Cast, Single) {
      Scaled(i) = X(i) * (1.0 / N)
      Wave(i) = X(i) * sin(6.283185307179586 * i / N)
      Root(i) = X(i) + sqrt(i)
      Chosen(i) = X(i) > 0 ? 0.1 * i : 0
      Written(i) = 0.1 * i
      Cast(i) = double(log(i + 2)) where i in 0:N
      Single(i) = 0.1 * i where i in 0:N }""",
    given(X=doubles(37)),
    {**dict.fromkeys(["Scaled", "Wave", "Root", "Chosen", "Written", "Cast"], "float64"), "Single": "float32"},
)
def double_stays_double(X):
    """The last statement has no double in it, though its def has."""
    i = np.arange(37)
    read = {"Scaled": X / 37, "Wave": X * np.sin(2 * np.pi * i / 37), "Root": X + np.sqrt(i)}
    return {**read, "Chosen": (X > 0) * 0.1 * i, "Written": 0.1 * i, "Cast": np.log(i + 2), "Single": 0.1 * i}


@CASES.computed(
    """def f(double(N) X) -> (Real, Imaginary) {
      Real(k) +=! X(n) * cospi(2.0 * k * n / N) / sqrt(N) where k in 0:N / 2 + 1
      Imaginary(k) +=! -X(n) * sinpi(2.0 * k * n / N) / sqrt(N) where k in 0:N / 2 + 1 }""",
    given(X=doubles(45)),
    "float64",
)
def fourier_transform_in_double(X):
    spectrum = np.fft.rfft(X, norm="ortho")
    return {"Real": spectrum.real, "Imaginary": spectrum.imag}


# Start values


@CASES.computed(
    """def f(double(K,N) D, half(N) H, int64(N) L, int8(N) B) -> (Sum, Tenth, Real, Long, Small, Kept) {
      Sum(k) = 0 where k in 0:K  Sum(k) += D(k,n)
      Tenth = 0.1                Tenth += D(0,n)
      Real = 0                   Real += H(n)
      Long = -1                  Long max= L(n)
      Small = 0                  Small min= B(n)
      Kept = float(0)            Kept += D(0,n) }""",
    given(D=doubles(3, 5), H=np.float16([2048, 1, 0.25, 0, 3]), L=np.int64([3, 2**60 + 1, 0, -9, 7]),
          B=np.int8([5, -7, 1, 0, 2])),
    {"Sum": "float64", "Tenth": "float64", "Real": "float32", "Long": "int64", "Small": "int32", "Kept": "float32"},
)  # fmt: skip
def start_value_does_not_narrow(D, H, L, B):
    """A cast is not a literal, so Kept keeps its type."""
    first = D[0].sum()
    return {"Sum": D.sum(1), "Tenth": first + 0.1, "Real": H.sum(), "Long": L.max(), "Small": B.min(), "Kept": first}


@CASES.computed(
    """def total(double(N) X) -> (S) { S +=! X(i) }
    def f(double(N) X) -> (Third, Before, Last) {
      First(i) = 1 where i in 0:N
      Second = 0
      Last = 0
      Third = First(0) / 3
      Before = total(First)
      Last += Second + 2
      Second += First(i)
      First(i) += X(i)
      Last += First(i) }""",
    given(X=doubles(7)),
    "float64",
    entry="f",
)
def wider_type_holds_from_the_start(X):
    """With First as int32, the division would give 0 and the call would be an error."""
    return {"Third": 1 / 3, "Before": 7, "Last": 9 + X.sum()}


CASES.refused(
    "widened_tensor_as_a_subscript",
    "def f(float(N) weight) -> (Y) {\n  position = 0\n  Y = weight(position)\n  position += weight(i) }",
    given(weight=(5,)),
    "weight",
    line=3,
)
CASES.refused(
    "start_value_that_is_no_literal",
    "def f(float(N) X) -> (tally) {\n  tally = N\n  tally += X(i) }",
    given(X=(5,)),
    "tally",
    line=3,
)

# Narrow integers

BYTES = {"A": np.int8([-128, 127, 100, -7, 3]), "B": np.int8([-1, 127, -100, 2, 5])}
WIDE_A, WIDE_B = (np.int32(x) for x in BYTES.values())
WORDS = np.int64([2**31 - 1, -(2**31), 70_000, -3, 0])

CASES.exactly(
    "integers_widen_into_their_tensor",
    """def f(int8(N) A, int8(N) B, int32(N) I) -> (int32(N) Sum, int16(N) Product, int32(N) Quotient, int32(N) Size,
                                                   int32(N) Negated, int64(N) Square, int64(N) Shifted, Later) {
      Sum(i) = A(i) + B(i)
      Product(i) = A(i) * B(i)
      Quotient(i) = A(i) / B(i)
      Size(i) = abs(A(i))
      Negated(i) = -A(i)
      Square(i) = I(i) * I(i)
      Shifted(i) = I(i) << 20
      Later(i) = I(i)
      Later(i) = A(i) - B(i) }""",
    given(**BYTES, I=np.int32(WORDS)),
    Sum=WIDE_A + WIDE_B, Product=np.int16(WIDE_A * WIDE_B), Quotient=WIDE_A // WIDE_B, Size=np.abs(WIDE_A),
    Negated=-WIDE_A, Square=WORDS**2, Shifted=WORDS * 2**20, Later=WIDE_A - WIDE_B,
)  # fmt: skip
CASES.exactly(
    "widening_reaches_all_of_the_right_side",
    """def f(int8(N) A, int8(N) B) -> (int32(N) Chosen, int32(N) Named, int32(N) Rest, int32(N) Cast, float(N) Real) {
      Chosen(i) = A(i) * B(i) > 100 ? max(A(i) + A(i), B(i)) : 0
      Named(i) = product where product = A(i) * B(i)
      Rest(i) = A(i) * A(i) % int8(11)
      Cast(i) = int16(A(i) * B(i))
      Real(i) = 0.5 * (A(i) * B(i)) }""",
    given(**BYTES),
    Chosen=np.int32([-1, 254, 0, 0, 0]), Named=WIDE_A * WIDE_B, Rest=WIDE_A**2 % 11, Cast=WIDE_A * WIDE_B,
    Real=np.float32(WIDE_A * WIDE_B / 2),
)  # fmt: skip
CASES.exactly(
    "integers_that_still_wrap",
    """def f(int8(N) A, int8(N) B, uint8(M) U, int32(M) I, int32(L) Table)
        -> (Fresh, int32(N) Cast, int32(M) Found, double(M) Real) {
      Fresh(i) = A(i) * B(i)
      Cast(i) = int8(A(i) * B(i))
      Found(m) = Table(U(m) + U(m))
      Real(m) = I(m) * I(m) }""",
    given(**BYTES, U=np.uint8([3, 200, 128]), I=np.int32([3, 65_537, -46_341]), Table=np.arange(511, dtype=np.int32)),
    Fresh=np.int8([-128, 1, -16, -14, 15]), Cast=np.int32([-128, 1, -16, -14, 15]), Found=np.int32([6, 144, 0]),
    Real=np.float64([9, 131_073, 46_341**2 - 2**32]),
)  # fmt: skip
CASES.exactly(
    "sum_of_narrow_integers_is_int32",
    """def f(int8(N) A, int8(N) B, uint16(M) U, uint32(M) W) -> (Dot, Sum, Product, Running, Top, Word, uint16 Short) {
      Dot +=! A(i) * B(i)
      Sum +=! U(m)
      Product *=! A(i)
      Running += U(m)
      Top max=! A(i) * B(i)
      Word +=! W(m)
      Short +=! U(m) }""",
    given(**BYTES, U=np.uint16([65_535, 40_000, 3]), W=np.uint32([2**32 - 1, 5, 1]), Running=np.array(-8, np.int32)),
    Dot=WIDE_A @ WIDE_B, Sum=np.int32(105_538), Product=WIDE_A.prod(dtype=np.int32), Running=np.int32(105_530),
    Top=np.int8(15), Word=np.uint32(5), Short=np.uint16(40_002),
)  # fmt: skip


@CASES.computed(
    """def f(int8(M,K) X, int8(N,K) W, float(N) Scale) -> (Sum, float(M,N) Direct, Y) {
      Sum(m,n) +=! X(m,k) * W(n,k)
      Direct(m,n) +=! X(m,k) * W(n,k)
      Y(m,n) = Sum(m,n) * Scale(n) }""",
    given(X=integers(np.int8, 19, 131), W=integers(np.int8, 21, 131), Scale=np.float32(2.0 ** -np.arange(21))),
    {"Sum": "int32", "Direct": "float32", "Y": "float32"},
    tolerance=0,
)
def quantised_linear_layer(X, W, Scale):
    exact = np.int64(X) @ np.int64(W).T
    return {"Sum": exact, "Direct": exact, "Y": exact * Scale}


@CASES.computed(
    """def f(uint8(H,W,C) Image) -> (Small) {
      Sum(h,w,c) +=! Image(3 * h + r,3 * w + s,c) where r in 0:3, s in 0:3
      Small(h,w,c) = uint8((Sum(h,w,c) + 4) / 9) }""",
    given(Image=integers(np.uint8, 15, 21, 3)),
    "uint8",
)
def shrinking_an_image_of_bytes(Image):
    return {"Small": np.rint(Image.reshape(5, 3, 7, 3, 3).mean((1, 3)))}


# Signed with unsigned

CASES.exactly(
    "signed_with_unsigned",
    """def f(uint8(N) U8, uint16(N) U16, uint32(N) U32, int8(N) I8, int16(N) I16, int32(N) I32)
        -> (Short, Holds, Middle, Next, Long, Least, Above) {
      Short(i) = U8(i) + I8(i)
      Holds(i) = U8(i) - I16(i)
      Middle(i) = U16(i) * I8(i)
      Next(i) = U32(i) + 1
      Long(i) = I32(i) - U32(i)
      Least(i) = min(U32(i), I8(i))
      Above(i) = U32(i) > I32(i) }""",
    given(U8=np.uint8([255, 0]), U16=np.uint16([65_535, 2]), U32=np.uint32([2**32 - 1, 0]), I8=np.int8([127, -128]),
          I16=np.int16([-1000, 7]), I32=np.int32([5, -1])),
    Short=np.int16([382, -128]), Holds=np.int16([1255, -7]), Middle=np.int32([65_535 * 127, -256]),
    Next=np.int64([2**32, 1]), Long=np.int64([6 - 2**32, -1]), Least=np.int64([127, -128]), Above=np.bool_([1, 1]),
)  # fmt: skip
CASES.exactly(
    "uint64_with_signed",
    """def f(uint64(N) W, int32(N) I, uint64 first) -> (Next, Third, Large, Cast, Affine) {
      Next(i) = W(i) + 1
      Third(i) = W(i) / 3
      Large(i) = W(i) > 5000000000
      Cast(i) = W(i) + uint64(I(i))
      Affine(i) = first - i where i in 0:N }""",
    given(W=np.uint64([2**64 - 1, 2**63, 7]), I=np.int32([0, -1, 2]), first=1),
    Next=np.uint64([0, 2**63 + 1, 8]), Third=np.uint64([2**64 // 3, 2**63 // 3, 2]), Large=np.bool_([1, 1, 0]),
    Cast=np.uint64([2**64 - 1, 2**63 - 1, 9]), Affine=np.int64([1, 0, -1]),
)  # fmt: skip
for name, value in {"a_signed_tensor": "I(i)", "a_negative_literal": "-1"}.items():
    CASES.refused(
        f"uint64_with_{name}",
        f"def f(uint64(N) W, int8(N) I) -> (Y) {{\n  Y(i) = W(i) * {value} }}",
        given(W=np.uint64([1, 2, 3]), I=np.int8([1, 2, 3])),
        line=2,
    )

# Quotients


def multiples(rng):
    """A multiplication by the reciprocal misses many of these. The last three divisors are tiny or huge."""
    divisor = np.float32([41, 47, 55, 61, 83, 97, -107, 3 * 2.0**-149, 5 * 2.0**-135, 7 * 2.0**119])
    of_every_size = np.float32(rng.uniform(1, 2, 139) * 2.0 ** np.arange(-149, 128, 2))
    return {"X": divisor[:, None] * np.arange(1, 68, dtype=np.float32), "D": divisor, "Any": of_every_size}


@CASES.computed(
    """def f(float(M,N) X, float(M) D, float(L) Any) -> (Literal, Constant, Shared, Peak, Self) {
      Literal = 82.0 / 41
      Constant(n) = X(0,n) / 41
      Shared(m,n) = X(m,n) / D(m)
      Top(m) max=! fabs(X(m,n))
      Peak(m) max=! fabs(X(m,n)) / Top(m)
      Self(l) = Any(l) / Any(l) }""",
    multiples,
    tolerance=0,
)
def exact_quotients_are_exact(X, D, Any):
    whole = np.arange(1, 68)
    return {"Literal": 2, "Constant": whole, "Shared": np.tile(whole, (10, 1)), "Peak": [1] * 10, "Self": [1] * 139}


def near_halves(rng):
    """Each quotient is within a rounding error of a multiple of 0.5."""
    step = np.float32(rng.uniform(0.1, 9, 13))
    return {"X": step[:, None] * np.arange(67, dtype=np.float32) / 2, "Step": step, "Table": np.int32(np.arange(35))}


@CASES.computed(
    """def f(float(M,N) X, float(M) Step, int32(L) Table) -> (Reached, Floor, Nearest, Whole, Found) {
      Reached(m,n) = X(m,n) / Step(m) >= 0.5 * n
      Floor(m,n) = floor(X(m,n) / Step(m))
      Q(m,n) = X(m,n) / Step(m)
      Copy(n,m) = Q(m,n)
      Nearest(m,n) = round(Copy(n,m))
      Whole(m,n) = int32(Q(m,n))
      Found(m,n) = Table(int32(X(m,n) / Step(m))) }""",
    near_halves,
    {"Reached": "bool", "Floor": "float32", "Nearest": "float32", "Whole": "int32", "Found": "int32"},
    tolerance=0,
)
def quotients_that_decide_are_ieee(X, Step, Table):
    q = np.float64(np.float32(X) / np.float32(Step)[:, None])
    down = dict.fromkeys(["Floor", "Whole", "Found"], np.floor(q))
    return {**down, "Reached": q >= np.arange(67) / 2, "Nearest": np.floor(q + 0.5)}


# Comparisons

for name, test in {"chained_comparison": "2 <= i < 5", "equality_of_a_comparison": "X(i) < 0 == i"}.items():
    CASES.refused(name, f"def f(float(N) X) -> (Y) {{\n  Y(i) = {test} ? X(i) : 0 }}", given(X=(7,)), line=2)

# Reduced indices

CASES.refused(
    "reduction_over_sizes_that_differ",
    "def f(float(M,K) A, float(L,N) B) -> (C) {\n  C(m,n) +=! A(m,inner) * B(inner,n) }",
    given(A=(3, 7), B=(9, 5)),
    "inner",
    line=2,
)


@CASES.computed(
    """def f(float(K) A, float(L) B, float(J) C) -> (Equal, Stated, Kept, Offset, Guarded, Temporary) {
      Equal +=! B(k) * C(k)
      Stated +=! A(k) * B(k) where k in 0:K
      Kept(k) = A(k) * B(k)
      Offset +=! A(k) * (B(k + 1) - B(k))
      Guarded +=! B(k) * (k < K ? A(k) : 1)
      T(l) = B(l)
      Temporary +=! A(k) * T(k) }""",
    given(A=(7,), B=(8,), C=(8,)),
)
def reductions_that_drop_nothing_unasked(A, B, C):
    dot = A @ B[:7]
    sums = {"Equal": B @ C, "Stated": dot, "Offset": A @ np.diff(B), "Guarded": dot + B[7], "Temporary": dot}
    return {**sums, "Kept": A * B[:7]}


CASES.exactly(
    "a_large_constant_widens_a_start_value",
    """def f(int8(N) A) -> (Total, Square) {
      Total = 0
      Square = Total + 1
      Total += N * 1000000000 }""",
    given(A=BYTES["A"]),
    Total=np.int64(5_000_000_000), Square=np.int64(1),
)  # fmt: skip
CASES.exactly(
    "a_where_name_is_promoted_but_in_subscripts",
    """def scaled(int32(L) X, double by) -> (Y) { Y = X(1) * by }
    def f(uint8(M) U, int32(L) Table) -> (int32(M) Y, Z) {
      Y(m) = Table(twice) + twice where twice = U(m) + U(m)
      Z = scaled(Table, 1.0 / L) }""",
    given(U=np.uint8([3, 200]), Table=np.arange(511, dtype=np.int32)),
    entry="f",
    Y=np.int32([12, 544]), Z=np.float64(1 / 511),
)  # fmt: skip
CASES.refused(
    "uint64_into_a_signed_tensor",
    "def f(uint64(N) W) -> (int64(N) result) {\n  result(i) = W(i) }",
    given(W=np.uint64([1, 2, 3])),
    "result",
    line=2,
)
