"""The rules of docs/language.md about updates in place.

The harness checks in every case that the given files are left alone.
"""

import numpy as np
from harness import Cases, given, to_bfloat16

CASES = Cases()


def bfloat16(*shape):
    return lambda rng: to_bfloat16(rng.standard_normal(shape))


def refused(name, signature, statement, *mentions, line=2):
    """The signature picks its inputs from the known ones. The statement is on line 2."""
    source = f"""def f{signature} {{
      {statement} }}
    def add(inout float(N) target, float(N) X) {{ target(i) += X(i) }}
    def head(float(N) X, int32 length) -> (Y) {{ Y(i) = X(i) where i in 0:length }}"""
    known = {"state": (5,), "X": (5,), "slot": np.int32([4, 0, 5, 1, 2]), "count": np.array(3, np.int32)}
    inputs = given(**{key: value for key, value in known.items() if f" {key}" in signature.partition("->")[0]})
    CASES.refused(name, source, inputs, *mentions, line=line, entry="f")


# inout


@CASES.computed(
    """def adamw(inout float(M,N) W, inout float(M,N) Mean, inout float(M,N) Square, inout int32 Step,
              bfloat16(M,N) G, float rate, float decay) {
      Step += 1
      Mean(m,n) = 0.9 * Mean(m,n) + 0.1 * float(G(m,n))
      Square(m,n) = 0.99 * Square(m,n) + 0.01 * float(G(m,n)) * G(m,n)
      W(m,n) -= rate * (mean / (sqrt(square) + 1e-8) + decay * W(m,n))
        where mean = Mean(m,n) / (1 - pow(0.9, Step)), square = Square(m,n) / (1 - pow(0.99, Step)) }""",
    given(W=(13, 37), Mean=(13, 37), Square=lambda rng: np.float32(rng.uniform(0.5, 2, (13, 37))),
          Step=np.array(6, np.int32), G=bfloat16(13, 37), rate=0.25, decay=0.125),
    {"W": "float32", "Mean": "float32", "Square": "float32", "Step": "int32"},
)  # fmt: skip
def adamw(W, Mean, Square, Step, G, rate, decay):
    mean, square = 0.9 * Mean + 0.1 * G, 0.99 * Square + 0.01 * G**2
    update = mean / (1 - 0.9**7) / (np.sqrt(square / (1 - 0.99**7)) + 1e-8)
    return {"W": W * (1 - rate * decay) - rate * update, "Mean": mean, "Square": square, "Step": 7}


@CASES.computed(
    """def f(inout float(N) X, float(N) Change) -> (Before, Between, After) {
      Old(i) = X(N - 1 - i)
      X(i) += Change(i)
      Between +=! X(i) * X(i)
      X(i) *= 2
      Before(i) = Old(i)
      After(i) = X(N - 1 - i) }""",
    given(X=(1031,), Change=(1031,)),
)
def readers_see_the_value_of_their_time(X, Change):
    """Old cannot be pasted into its use, because the caller's array has changed by then."""
    new = X + Change
    return {"X": 2 * new, "Before": X[::-1], "Between": new @ new, "After": 2 * new[::-1]}


@CASES.computed(
    """def f(inout float(N) Mirror, inout float(N) Step, inout float(M,M) Turned, inout float(M,M) Squared) {
      Mirror(i) = Mirror(N - 1 - i)
      Step(i) -= Step(i - 1)
      Turned(i,j) = Turned(j,i)
      Squared(i,j) +=! Squared(i,k) * Squared(k,j) }""",
    given(Mirror=(2053,), Step=(2053,), Turned=(37, 37), Squared=(37, 37)),
)
def reads_come_before_writes_in_place(Mirror, Step, Turned, Squared):
    return {"Mirror": Mirror[::-1], "Step": np.diff(Step, prepend=0), "Turned": Turned.T, "Squared": Squared @ Squared}


CASES.exactly(
    "inout_is_like_a_declared_tensor",
    """def f(inout int32(N) Part, inout int32(N) Reset, inout int32(2) Wide, inout half(2) Narrow, int8(2) B) {
      Part(2 * i + 1) = 0
      Part(0) max= 50
      Reset(i) +=! B(i)
      Wide(i) += B(i) * B(i)
      Narrow(i) += float(B(i)) }""",
    given(Part=np.int32([1, 2, 3, 4, 5]), Reset=np.int32([1, 2, 3, 4, 5]), Wide=np.int32([1, 2]),
          Narrow=np.float16([4096, 0.5]), B=np.int8([101, -128])),
    Part=np.int32([50, 0, 3, 0, 5]), Reset=np.int32([101, -128, 0, 0, 0]), Wide=np.int32([10202, 16386]),
    Narrow=np.float16([4196, -127.5]),
)  # fmt: skip


@CASES.computed(
    "def f(inout float(M,N) X, float(N) Row) { X(2 * m,n) += m * Row(n) }",
    given(X=lambda rng: np.asfortranarray(rng.standard_normal((7, 11)), np.float32), Row=(11,)),
)
def inout_in_column_major_order(X, Row):
    X[::2] += np.outer(range(4), Row)
    return {"X": X}


CASES.exactly(
    "inout_of_rank_zero",
    """def f(inout int32(N) Ring, inout int64 Next, inout bool Odd, inout float Total, int32 value) -> (Dropped) {
      Dropped = Ring(Next)
      Ring(Next) = value
      Next = (Next + 1) % N
      Odd = !Odd
      Total += value - Ring(Next) }""",
    given(Ring=np.int32([5, 6, 7]), Next=np.array(2), Odd=np.array(True), Total=np.array(0.5, np.float32), value=9),
    Ring=np.int32([5, 6, 9]), Next=np.int64(0), Odd=np.bool_(False), Total=np.float32(4.5), Dropped=np.int32(7),
)  # fmt: skip

refused("inout_is_no_constant", "(inout int32 count, float(N) X) -> (Y)", "Y = head(X, count)  count += 1", "length")
refused("inout_keeps_its_type", "(inout int32(N) slot, float(N) X)", "slot(i) += X(i)", "slot")
refused("inout_never_written", "(inout float(N) state) -> (Y)", "Y(i) = state(i)", "state", line=1)
refused("inout_is_not_returned", "(inout float(N) state) -> (state)", "state(i) *= 2", "state", line=1)
refused("neither_output_nor_inout", "(float(N) X)", "T(i) = X(i)", line=1)

# Calls


@CASES.computed(
    """def add(inout float(N) Y, float(N) X, float gain) { Y(i) += gain * X(i) }
    def centre(inout float(N) Y) -> (Mean) {
      Mean +=! Y(i) / N
      Y(i) -= Mean }
    def add_twice(inout float(N) Y, float(N) X) -> () { add(Y, X, 1)  add(Y, X, 1) }
    def f(inout float(N) State, float(N) X) -> (Mean, Output, Inner) {
      add_twice(State, X)
      Mean = centre(State)
      T(i) = X(i) * X(i)
      add(T, State, 0.5)
      Output(i) = X(i)
      add(Output, T, -1)
      Inner(i) = X(i) where i in 2:N
      Unused = centre(Inner) }""",
    given(State=lambda rng: np.float32(rng.uniform(1, 2, 67)), X=(67,)),
    entry="f",
)
def calls_update_inouts_temporaries_and_outputs(State, X):
    """A call takes effect even if nothing reads what it returns."""
    mean = (State + 2 * X).mean()
    state = State + 2 * X - mean
    return {"State": state, "Mean": mean, "Output": X - X * X - state / 2, "Inner": X[2:] - X[2:].mean()}


refused("input_passed_as_an_inout", "(float(N) state, float(N) X) -> (Y)", "add(state, X)  Y = 1", "state")
refused("unwritten_tensor_as_an_inout", "(float(N) X) -> (float(N) fresh)", "add(fresh, X)", "fresh")
refused("inout_passed_twice", "(inout float(N) state)", "add(state, state)", "state")

# Scatters

APPEND = """def append(inout bfloat16(S,D) Cache, bfloat16(T,D) New, int32(T) Slot) {
  Cache(Slot(t), d) = New(t,d) }"""


@CASES.computed(
    APPEND,
    given(Cache=bfloat16(29, 37), New=bfloat16(5, 37), Slot=np.int32([28, 3, 0, 11, 27])),
    "bfloat16",
    tolerance=0,
)
def append_to_a_cache(Cache, New, Slot):
    Cache[Slot] = New
    return {"Cache": Cache}


@CASES.computed(APPEND, given(Cache=bfloat16(7, 5), New=bfloat16(0, 5), Slot=np.int32([])), "bfloat16", tolerance=0)
def append_nothing(Cache, New, Slot):
    return {"Cache": Cache}


@CASES.computed(
    """def f(inout float(N,D) X, int32(N) To) -> (int32(N + 2) Inverse, Marked) {
      Inverse(To(n)) = n
      Marked(n,d) = -1.0 where n in 0:N, d in 0:D
      Marked(To(n),d) = X(n,d) where n in 0:9
      X(To(n),d) = X(n,d) }""",
    given(X=(301, 3), To=lambda rng: np.int32(rng.permutation(301))),
    {"X": "float32", "Inverse": "int32", "Marked": "float32"},
    tolerance=0,
)
def assignment_scatters(X, To):
    """Into a declared output, a tensor written before, and an inout that the same statement reads."""
    inverse = np.argsort(To)
    marked = np.where(inverse[:, None] < 9, X[inverse], -1)
    return {"X": X[inverse], "Inverse": np.pad(inverse, (0, 2)), "Marked": marked}


CASES.exactly(
    "colliding_points_leave_one_value",
    """def f(int64(N) Value, int32(N) Slot) -> (Matches) {
      Table(s) = int64(-1) where s in 0:7
      Table(Slot(n)) = Value(n)
      Matches(s) +=! Slot(n) == s && Value(n) == Table(s) where s in 0:7, n in 0:N }""",
    given(Value=np.arange(1031) * (2**32 + 1), Slot=lambda rng: rng.choice(np.int32([0, 1, 3, 6]), 1031)),
    Matches=np.int32([1, 1, 0, 1, 0, 0, 1]),
)

SCATTER = "(inout float(N) state, float(N) X, int32(N) slot)"
refused("scatter_with_an_index_not_on_the_left", SCATTER, "state(slot(0)) = X(other)", "other")
refused("scatter_into_a_new_tensor", "(int32(N) slot) -> (fresh)", "fresh(slot(i)) = i", "fresh")
refused("scatter_past_the_end_of_an_inout", SCATTER, "state(slot(i)) = X(i)", "state", line=0)
