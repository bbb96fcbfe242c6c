"""Mistakes that people make. Each must be refused with its place and the name at fault; the wording is free."""

import numpy as np
from harness import Refusal

SIGNATURE = "float(Rows,Cols) image, float(Cols) weight, int32(Rows) label"
CALLEE = "def scaled(float(Len) vector, int32 times) -> (product) { product(i) = times * vector(i) }\n"


def usual(**changes):
    """The inputs of SIGNATURE; a change to None leaves one out."""
    values = {
        "image": np.ones((13, 37), np.float32),
        "weight": np.ones(37, np.float32),
        "label": np.arange(13, dtype=np.int32),
    }
    return lambda rng: {name: value for name, value in {**values, **changes}.items() if value is not None}


def program(*statements, outputs="result", inputs=SIGNATURE):
    """The signature is on line 1, and each statement on a line of its own."""
    return "\n  ".join([f"def main({inputs}) -> ({outputs}) {{", *statements]) + "\n}\n"


def body(name, *statements, says=(), outputs="result", others=""):
    """The fault is in the last statement."""
    source = program(*statements, outputs=outputs) + others
    return Refusal(name, source, usual(), [f"program.tc:{len(statements) + 1}:", *says], "main")


def signature(name, *says, **parts):
    return Refusal(name, program("result(r) +=! image(r,c)", **parts), usual(), ["program.tc:1:", *says])


def arguments(name, *says, statement="result(r) +=! image(r,c) * weight(c)", extra="", outputs="result", **changes):
    return Refusal(name, program(statement, inputs=SIGNATURE + extra, outputs=outputs), usual(**changes), says)


def labels(last):
    return np.int32([0] * 12 + [last])


SYNTAX = [
    body("missing_operand", "result(c) = weight(c) * / 2"),
    body("python_power", "result(c) = weight(c) ** 2"),
    body("unknown_assignment", "result(c) = weight(c)", "result(c) /= 2"),
    body("square_brackets", "result(c) = weight[c]"),
    body("reserved_name", "exists(c) = weight(c)", says=["exists"]),
    body("integer_beyond_64_bits", "result(c) = weight(c) + 99999999999999999999"),
    signature("unknown_type", "complex64", inputs=SIGNATURE.replace("int32", "complex64")),
]

NAMES = [
    body("unknown_function", "result(c) = gelu(weight(c))", says=["gelu"]),
    body("read_before_written", "result(c) = result(c - 1) + weight(c)", says=["result"]),
    body("write_to_an_input", "result(c) = weight(c)", "weight(c) = 0", says=["weight"]),
    body("where_name_is_taken", "result(c) = weight(c) * Rows where Rows = 2", says=["Rows"]),
    signature("output_never_written", "forgotten", outputs="result, forgotten"),
    signature("name_declared_twice", "weight", inputs=SIGNATURE + ", float(Cols) weight"),
    Refusal(
        "def_defined_twice",
        CALLEE * 2,
        lambda rng: {"vector": np.ones(3, np.float32), "times": 2},
        ["program.tc:2:", "scaled"],
        "scaled",
    ),
]

TYPES = [
    body("too_few_subscripts", "result(r) = image(r)", says=["image"]),
    body("rank_changes", "result(r) +=! image(r,c)", "result(r,c) = image(r,c)", says=["result"]),
    body("floating_subscript", "result(c) = image(0,weight(c))", says=["image"]),
    body("builtin_operand_count", "result(c) = pow(weight(c))", says=["pow"]),
    body("condition_is_not_bool", "result(r) = label(r) ? 1.0 : 0.0"),
    body("float_into_an_integer_tensor", "result(r) = label(r)", "result(r) += image(r,c)", says=["result"]),
    body("narrowing_into_a_declared_output", "result(r) = label(r)", outputs="int8(Rows) result", says=["result"]),
]

RANGES = [
    body("index_without_a_range", "result(c,copy) = weight(c)", says=["copy"]),
    body("ambiguous_ranges", "result(start) +=! weight(start + tap)", says=["start", "tap"]),
    body("range_depends_on_an_index", "result(last) +=! step where last in 0:Cols, step in 0:last", says=["step"]),
    body("range_depends_on_data", "result(step) = 1 where step in 0:label(0)", says=["step"]),
    body("two_ranges_for_an_index", "result(col) = weight(col) where col in 0:3, col in 1:5", says=["col"]),
    signature("negative_declared_size", "result", outputs="float(Rows - Cols) result"),
]

WRITES = [
    body("reduction_without_an_operator", "result(r) = image(r,column)", says=["column"]),
    body("element_written_twice", "result(c / 2) = weight(c)", says=["result"]),
    body(
        "scatter_without_a_reduction",
        "result(label(r)) = image(r,column)",
        outputs="float(Rows) result",
        says=["column"],
    ),
    body("scatter_without_a_range", "result(label(r)) +=! image(r,c)", says=["result"]),
    Refusal(
        "reduction_into_a_new_temporary",
        program("partial(r) += image(r,c)", "result(r) = partial(r)"),
        usual(),
        ["program.tc:2:", "partial"],
    ),
]

BOUNDS = [
    body("read_past_the_end", "result(c) = weight(c + 1) where c in 0:Cols", says=["weight", "37"]),
    body("guard_is_off_by_one", "result(c) = c <= Cols ? weight(c) : 0 where c in 0:Cols + 5", says=["weight", "37"]),
    body("read_outside_inferred_ranges", "result(r,c) = image(r,c) * weight(r + c)", says=["weight", "37"]),
    body("write_past_the_end", "result(r) = image(r,0)", "result(Rows) = 0", says=["result", "13"]),
    arguments("gather_past_the_end", "weight", statement="result(r) = weight(label(r))", label=labels(37)),
    arguments("gather_negative", "weight", statement="result(r) = weight(label(r))", label=labels(-1)),
    arguments("gather_into_the_next_row", "image", statement="result(r) = image(0,label(r))", label=labels(38)),
    arguments(
        "gather_beyond_32_bits", "weight",
        statement="result(k) = weight(far(k))", extra=", int64(K) far", far=np.int64([0, 2**32 + 1]),
    ),
    arguments(
        "scatter_past_the_end", "result",
        statement="fine(r) = label(r)  result(label(r)) +=! image(r,c)", outputs="fine, float(5) result", label=labels(2**30),
    ),
]  # fmt: skip

CALLS = [
    body("call_with_too_few_arguments", "result = scaled(weight)", others=CALLEE, says=["scaled"]),
    body("call_with_the_wrong_rank", "result = scaled(image, 2)", others=CALLEE, says=["vector"]),
    body(
        "call_needs_a_constant", "most max=! label(r)", "result = scaled(weight, most)", others=CALLEE, says=["times"]
    ),
    body(
        "call_result_already_written",
        "result(c) = weight(c)",
        "result = scaled(weight, 2)",
        others=CALLEE,
        says=["result"],
    ),
    body("recursion", "result = main(image, weight, label)", says=["main"]),
]

DOUBLINGS = ", ".join(f"x{k + 1} = x{k} * x{k}" for k in range(60))
LIMITS = [
    body("rank_over_the_limit", f"result({'0,' * 16}c) = weight(c)", says=["result"]),
    body("where_names_multiply", f"result(c) = x60 where x0 = weight(c), {DOUBLINGS}"),
    body("range_over_the_limit", "result +=! weight(step % Cols) where step in 0:10000000000", says=["step"]),
]

COMMAND = [
    arguments("missing_input", "weight", weight=None),
    arguments("unknown_input", "bias", bias=np.ones(13, np.float32)),
    arguments("sizes_disagree", "weight", "Cols", "37", "41", weight=np.ones(41, np.float32)),
    arguments("fixed_size_differs", "colour", "3", "4", extra=", float(3) colour", colour=np.ones(4, np.float32)),
    arguments("fraction_for_an_integer", "stride", extra=", int32 stride", stride=1.5),
    arguments("scalar_does_not_fit", "stride", extra=", uint8 stride", stride=256),
    arguments(
        "accumulator_of_another_shape", "result", statement="result(r) += image(r,c)", result=np.ones(14, np.float32)
    ),
    Refusal("entry_is_unknown", program("result(c) = weight(c)"), usual(), ["mian"], "mian"),
    Refusal("entry_is_needed", program("result(c) = weight(c)") + CALLEE, usual(), ["entry"]),
]

CASES = SYNTAX + NAMES + TYPES + RANGES + WRITES + BOUNDS + CALLS + LIMITS + COMMAND
