"""The rules of docs/language.md about bits, random numbers and 8-bit floats."""

import numpy as np
from harness import FLOAT8, Cases, from_float8, given, to_bfloat16

CASES = Cases()
INF, NAN = np.inf, np.nan
E4M3, E5M2 = "float8_e4m3", "float8_e5m2"


def refused(name, value, *mentions):
    source = f"def f(float(N) X, int32(N) I, uint8(N) U) -> (Y) {{\n  Y(place) = {value} }}"
    CASES.refused(name, source, given(X=(3,), I=np.int32([1, 2, 3]), U=np.uint8([0, 1, 1])), *mentions, line=2)


# Bits

CASES.exactly(
    "and_or_xor_not",
    """def f(uint8(N) U, int8(N) I, bool(N) P, bool(N) Q) -> (And, Or, Xor, Not, Low, Both, Any, One, Neither, Rises) {
      And(i) = U(i) & U(0)  Or(i) = U(i) | I(i)  Xor(i) = xor(I(i), I(1))  Not(i) = ~U(i)  Low(i) = I(i) & 15
      Both(i) = P(i) & Q(i)  Any(i) = P(i) | Q(i)  One(i) = xor(P(i), Q(i))  Neither(i) = ~P(i) & ~Q(i)
      Rises(i) = (i > 0) & (U(i) > U(i - 1)) }  # unlike &&, this is no guard: i is in 1:N""",
    given(U=np.uint8([0xF0, 0x3C, 0xFF, 0]), I=np.int8([-128, 5, -1, 127]), P=np.bool_([0, 0, 1, 1]),
          Q=np.bool_([0, 1, 0, 1])),
    And=np.uint8([0xF0, 0x30, 0xF0, 0]), Or=np.int16([-16, 0x3D, -1, 127]), Xor=np.int8([-123, 0, -6, 122]),
    Not=np.uint8([0x0F, 0xC3, 0, 0xFF]), Low=np.int32([0, 5, 15, 15]), Both=np.bool_([0, 0, 0, 1]),
    Any=np.bool_([0, 1, 1, 1]), One=np.bool_([0, 1, 1, 0]), Neither=np.bool_([1, 0, 0, 0]), Rises=np.bool_([0, 1, 0]),
)  # fmt: skip


@CASES.computed(
    """def f(int32(N) X) -> (Even, Mixed, Shifted, Next) {
      Even(i) = X(i) & 1 == 0
      Mixed(i) = 64 | X(i) & 3 << 2
      Shifted(i) = X(i) << 1 + 2 >> 1
      Next(i) = ~X(i) * 2 }""",
    given(X=np.arange(-9, 14, dtype=np.int32)),
    {"Even": "bool", "Mixed": "int32", "Shifted": "int32", "Next": "int32"},
)
def precedence_of_bit_operators(X):
    return {"Even": X % 2 == 0, "Mixed": 64 | (X & 12), "Shifted": 4 * X, "Next": -2 * X - 2}


refused("caret", "I(place) ^ 2", "pow", "xor")
refused("bits_of_a_float", "X(place) & 1")


def shifted(value, count, width, left):
    """Before it wraps."""
    count = count if 0 <= count < width else width
    return value << count if left else value >> count


@CASES.computed(
    """def f(int8(N) B, uint8(N) U, int32(N) I, uint32(N) W, int64(N) L, int64(K) Count)
        -> (LeftB, RightB, LeftU, RightU, LeftI, RightI, LeftW, RightW, LeftL, RightL) {\n"""
    + "".join(f"Left{x}(i,k) = {x}(i) << Count(k)  Right{x}(i,k) = {x}(i) >> Count(k)\n" for x in "BUIWL")
    + "}",
    given(B=np.int8([-128, -3, 77]), U=np.uint8([255, 128, 1]), I=np.int32([-(2**31), -5, 2**31 - 1]),
          W=np.uint32([2**32 - 1, 2**31, 9]), L=np.int64([-(2**63), -7, 2**62 + 3]),
          Count=np.int64([0, 1, 7, 8, 31, 32, 33, 63, 64, 257, 2**32 + 1, -1, -32])),
    {side + x: {"W": "uint32", "L": "int64"}.get(x, "int32") for side in ("Left", "Right") for x in "BUIWL"},
)  # fmt: skip
def shifts(Count, **values):
    def table(x, left):
        kind = np.dtype(x.dtype if x.itemsize >= 4 else np.int32)
        exact = [[shifted(int(a), int(n), 8 * kind.itemsize, left) % 2**64 for n in Count] for a in x]
        return np.uint64(exact).astype(kind)

    return {side + name: table(x, side == "Left") for side in ("Left", "Right") for name, x in values.items()}


CASES.exactly(
    "shift_of_constants_is_a_constant",
    """def f(int32(N) X, int32 levels) -> (Large, int32(1 << levels) Ramp, Strided) {
      Large = 1 << 40
      Ramp(i) = i where i in 0:N >> 1
      Strided(i) = X((1 << levels) * i) }""",
    given(X=np.arange(11, 18, dtype=np.int32), levels=2),
    Large=np.int64(2**40), Ramp=np.int32([0, 1, 2, 0]), Strided=np.int32([11, 15]),
)  # fmt: skip
refused("shift_of_an_index_is_data_dependent", "X(place >> 1)", "place")

CASES.exactly(
    "popcount_and_bitcast",
    """def f(int8(N) B, uint16(N) S, int64(N) L, float(N) X, half(N) H, float8_e4m3(N) Q)
        -> (InByte, InLong, Word, Real, Short, Half, Brain, Unsigned, Code, Rounded) {
      InByte(i) = popcount(B(i))  InLong(i) = popcount(L(i))
      Word(i) = bitcast(uint32, X(i))  Real(i) = bitcast(double, L(i))
      Short(i) = bitcast(int16, H(i))  Half(i) = bitcast(half, S(i))  Brain(i) = float(bitcast(bfloat16, S(i)))
      Unsigned(i) = bitcast(uint8, B(i))  Code(i) = bitcast(uint8, Q(i))
      Rounded(i) = bitcast(uint8, float8_e5m2(X(i))) }""",
    given(B=np.int8([-1, -128, 5]), S=np.uint16([0x3C00, 0xC000, 0]), L=np.int64([0x3FF << 52, -(2**62), 0]),
          X=np.float32([1, -0.0, -2.5]), H=np.float16([1, -0.0, INF]), Q=np.uint8([0x38, 0x80, 0x7E]).view(FLOAT8)),
    InByte=np.int32([8, 1, 2]), InLong=np.int32([10, 2, 0]), Word=np.uint32([0x3F800000, 0x80000000, 0xC0200000]),
    Real=np.float64([1, -2, 0]), Short=np.int16([0x3C00, -0x8000, 0x7C00]), Half=np.float16([1, -2, 0]),
    Brain=np.float32([2**-7, -2, 0]), Unsigned=np.uint8([255, 128, 5]), Code=np.uint8([0x38, 0x80, 0x7E]),
    Rounded=np.uint8([0x3C, 0x80, 0xC1]),
)  # fmt: skip
refused("bitcast_to_another_width", "bitcast(int64, X(place))", "bitcast")
refused("bitcast_to_bool", "bitcast(bool, U(place))", "bitcast")


@CASES.computed(
    """def f(half(M,K) X, uint8(N,K / 2) Packed, half(N,G) Scale) -> (Signed, Y) {
      Signed(n,k) = int8(Packed(n,k / 2) << 4 - 4 * (k % 2)) >> 4
      Y(m,n) +=! X(m,k) * (((Packed(n,k / 2) >> 4 * (k % 2) & 15) - 8) * Scale(n,k / (K / G))) }""",
    given(
        X=lambda rng: np.float16(rng.standard_normal((5, 66))),
        Packed=lambda rng: rng.integers(0, 256, (19, 33), np.uint8),
        Scale=lambda rng: np.float16(rng.uniform(0.01, 0.1, (19, 3))),
    ),
    {"Signed": "int32", "Y": "float16"},
)
def product_with_int4_weights(X, Packed, Scale):
    codes = np.int32(np.stack([Packed % 16, Packed // 16], -1).reshape(19, 66))
    return {"Signed": (codes + 8) % 16 - 8, "Y": X @ ((codes - 8) * Scale.repeat(22, 1)).T}


# Random numbers


def philox(counter, key):
    """Philox4x32-10, of four words and two."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        p, q = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = q[0] ^ b ^ low, q[1], p[0] ^ d ^ high, p[1]
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return [a, b, c, d]


@np.vectorize
def random(seed, *coordinates):
    *earlier, last = map(int, coordinates)
    counter = [word % 2**32 for word in [last // 4, *reversed(earlier), 0, 0, 0][:4]]
    return (philox(counter, [int(seed) % 2**32, (int(seed) >> 32) % 2**32])[last % 4] >> 8) / 2**24


KNOWN_ANSWERS = np.int64([  # the counter, the key and the result, from Random123's kat_vectors
    [0] * 6 + [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
    [0xFFFFFFFF] * 6 + [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
    [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    + [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
])  # fmt: skip
assert all(philox(row[:4], row[4:6]) == row[6:] for row in KNOWN_ANSWERS.tolist())

CASES.exactly(
    "random_gives_the_known_answers",
    """def f(uint64(N) Seed, int64(N,4) C) -> (Y) {
      Y(n,w) = random(Seed(n), C(n,3), C(n,2), C(n,1), 4 * C(n,0) + w) where w in 0:4 }""",
    given(Seed=np.uint64([0, 2**64 - 1, 0x299F31D0_A4093822]), C=KNOWN_ANSWERS[:, :4].copy()),
    Y=np.float32((KNOWN_ANSWERS[:, 6:] >> 8) / 2**24),
)


@CASES.computed(
    """def f(bool(...) Shape, int32(1) Negative, int64 seed) -> (One, Two, Three, Dots, Far, Signed) {
      One(i) = random(7, i) where i in -6:11
      Two(i,j) = random(seed, i, j) where i in -1:2, j in 0:7
      Three(i,j) = random(seed, j, 5, i) where i in 0:5, j in 0:3
      Dots(..., k) = random(seed, 1, 2, ..., k) where k in 0:2
      Far(i) = random(seed, 2000000000 * i, 2000000000 * i + 1) where i in 0:13
      Signed(i) = random(Negative(0), i) where i in 0:5 }""",
    given(Shape=np.zeros((3, 1, 5), bool), Negative=np.int32([-3]), seed=0x1234_5678_9ABC),
    tolerance=0,
)
def random_coordinates(Shape, Negative, seed):
    """Affine coordinates do not wrap in int32, and the last is divided before it is cut to 32 bits."""
    far = 2_000_000_000 * np.arange(13)
    return {
        "One": random(7, np.arange(-6, 11)),
        "Two": random(seed, np.c_[-1:2], np.arange(7)),
        "Three": random(seed, np.arange(3), 5, np.c_[:5]),
        "Dots": random(seed, 1, 2, np.arange(15).reshape(3, 1, 5, 1), np.arange(2)),
        "Far": random(seed, far, far + 1),
        "Signed": random(-3, np.arange(5)),
    }


@CASES.computed(
    """def f(int8(N) A) -> (int64(N) Count, int64(N) Bits, float(N) Drawn) {
      Count(i) = popcount(A(i) * A(i))
      Bits(i) = bitcast(uint8, A(i) + A(i))
      Drawn(i) = random(1, A(i) * A(i)) }""",
    given(A=np.int8([-128, 100, 12, -3, 127])),
    {"Count": "int64", "Bits": "int64", "Drawn": "float32"},
    tolerance=0,
)
def operands_that_no_tensor_widens(A):
    ones = np.unpackbits((A * A).view(np.uint8)).reshape(-1, 8).sum(1)
    return {"Count": ones, "Bits": (A + A).view(np.uint8), "Drawn": random(1, A * A)}


refused("random_with_five_coordinates", "X(place) * random(1, place, 2, 3, 4, 5)", "random")
refused("random_with_a_floating_seed", "random(X(place), place)", "random")


@CASES.computed(
    """def dropout(float(...) X, float(...) Upstream, int64(1) Seed, float p) -> (Y, Gradient) {
      Y(...) = random(Seed(0), ...) >= p ? X(...) / (1 - p) : 0
      Gradient(...) = Upstream(...) * (random(Seed(0), ...) >= p) / (1 - p) }""",
    given(X=(3, 7, 13), Upstream=(3, 7, 13), Seed=np.int64([-(2**61) - 12345]), p=0.25),
)
def dropout_draws_the_same_mask_twice(X, Upstream, Seed, p):
    gain = (random(Seed[0], np.arange(X.size).reshape(X.shape)) >= p) / (1 - p)
    return {"Y": X * gain, "Gradient": Upstream * gain}


# 8-bit floats

CODES = np.arange(256, dtype=np.uint8).view(FLOAT8)


def magnitudes(kind):
    """The finite values from 0 up, each at the position of its code."""
    values = from_float8(CODES[:128], kind)
    return values[np.isfinite(values)]


def rounded(x, kind):
    table, x = magnitudes(kind), np.float64(np.float32(x))
    distance = np.abs(np.minimum(np.abs(x), table[-1])[..., None] - table)
    nearest = distance == distance.min(-1, keepdims=True)
    code = (nearest * (2 - np.arange(len(table)) % 2)).argmax(-1)  # of two, the even one
    return np.where(np.isnan(x), NAN, np.copysign(table[code], x))


def hard_to_round(kind):
    """Each value; each tie, its neighbours in float, and one that only a double tells from it; and the extremes."""
    table = magnitudes(kind)
    ties = np.outer((table[1:] + table[:-1]) / 2, [1, 1 - 2**-22, 1 + 2**-22, 1 - 2**-40, 1 + 2**-40])
    x = np.concatenate([table, ties.ravel(), table[-1] * np.array([1.05, 1.2, 1e30]), [1e-30, INF, NAN]])
    return np.append(x, -x)


@CASES.computed(
    """def f(double(M) X, double(N) Y) -> (A, float8_e5m2(N) B, Through) {
      A(i) = float8_e4m3(X(i))
      B(i) = Y(i)
      Through(i) = float(float8_e5m2(Y(i))) }""",
    given(X=hard_to_round(E4M3), Y=hard_to_round(E5M2)),
    {"A": E4M3, "B": E5M2, "Through": "float32"},
    tolerance=0,
)
def rounding_to_8_bits(X, Y):
    return {"A": rounded(X, E4M3), "B": rounded(Y, E5M2), "Through": rounded(Y, E5M2)}


@CASES.computed(
    """def f(float8_e4m3(N) A, float8_e5m2(N) B, uint8(N) U) -> (ReadA, ReadB, Scaled, Bits, float8_e5m2(N) Copy, Top,
                                                              Named) {
      ReadA(i) = A(i)
      ReadB(i) = B(i)
      Scaled(i) = 3 * float8_e4m3(B(i))
      Bits(i) = bitcast(float8_e4m3, U(i))
      Copy(i) = B(i)
      Top max=! float8_e4m3(U(i))
      float8_e5m2(i) = U(i) + 1
      Named(i) = float8_e5m2(i) }""",
    given(A=CODES, B=CODES, U=CODES.view(np.uint8)),
    {**dict.fromkeys(["ReadA", "ReadB", "Scaled", "Top"], "float32"), "Bits": E4M3, "Copy": E5M2, "Named": "int32"},
    tolerance=0,
)
def what_makes_a_tensor_of_8_bit_floats(A, B, U):
    """With every code. Like `half`, the names of these types are free for tensors."""
    a, b = from_float8(A, E4M3), from_float8(B, E5M2)
    floats = {"ReadA": a, "ReadB": b, "Scaled": 3 * rounded(b, E4M3), "Top": 256}
    return {**floats, "Bits": a, "Copy": b.clip(-57344, 57344), "Named": np.arange(1, 257)}


@CASES.computed(
    """def quantise(bfloat16(M,K) X) -> (Q, Scale) {
      Top(m) max=! float(fabs(X(m,k)))
      Scale(m) = bitcast(float, bitcast(int32, Top(m)) & 0x7F800000) / 256
      Q(m,k) = float8_e4m3(X(m,k) / Scale(m)) }""",
    given(X=lambda rng: to_bfloat16(rng.uniform(-1, 1, (7, 131)) ** 3 * 10.0 ** np.c_[-3:4])),
    {"Q": E4M3, "Scale": "float32"},
    tolerance=0,
)
def quantising_rows_by_powers_of_two(X):
    """A row's largest value comes to lie in 256:512, so some saturate."""
    scale = 2 ** np.floor(np.log2(np.abs(X).max(1))) / 256
    return {"Q": rounded(X / scale[:, None], E4M3), "Scale": scale}


def small_float8(kind, *shape):
    """Whole numbers up to 4, whose products and sums need no more than the 13 bits that are promised."""
    codes = CODES[np.isin(from_float8(CODES, kind), range(-3, 5))]
    return lambda rng: codes[rng.integers(0, len(codes), shape)]


@CASES.computed(
    """def f(float8_e4m3(M,K) X, float8_e5m2(N,K) W, float(M) Scale) -> (Y) {
      Y(m,n) +=! X(m,k) * W(n,k)
      Y(m,n) *= Scale(m) }""",
    given(X=small_float8(E4M3, 19, 261), W=small_float8(E5M2, 21, 261), Scale=(19,)),
)
def product_of_8_bit_floats(X, W, Scale):
    return {"Y": from_float8(X, E4M3) @ from_float8(W, E5M2).T * Scale[:, None]}
