"""Each conformance program that has a gradient, made double, against finite differences on the CPU."""

import re
import runpy
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensor_comprehensions as tc
from tensor_comprehensions._native import Outline

FOLDER = Path(__file__).parents[1] / "conformance"
sys.path.insert(0, str(FOLDER))
import harness  # noqa: E402

# The short step is the less likely to cross a kink, and the long one the less disturbed by rounding.
STEPS = 1e-7, 1e-5


def in_double(source):
    return re.sub(r"\b(float(16|32|64)?|half|bfloat16)(?=\(| \w)", "double", source)


def is_differentiable(case):
    if not isinstance(case, harness.Case) or not isinstance(case.source, str):
        return False
    # Bits and 8-bit floats have no form in double. Generic defs and inouts have tests of their own.
    if re.search(r"bitcast|float8|inout|\.\.\.|def \w+<", case.source):
        return False
    outline = Outline(in_double(case.source), case.entry or "")
    return all(any(kind == "float64" for _, kind, _ in side) for side in (outline.inputs, outline.outputs))


NO_FINITE_DIFFERENCES = {
    "false_points_are_not_read_checked_or_written": "an output stays float, which does not resolve the steps",
    "nonlinear_recurrence_rounds_at_every_step": "the map is chaotic",
}

# Those of files.py differ only in how their files are written.
CASES = {
    f"{file.stem}/{case.name}": case
    for file in sorted(FOLDER.glob("cases/*.py"))
    if file.stem != "files"
    for case in runpy.run_path(str(file))["CASES"]
    if is_differentiable(case) and case.name not in NO_FINITE_DIFFERENCES
}


def generic(value, rng):
    """The case's values, but finite, and off the ties and steps that many cases are there to hit."""
    value = np.asarray(harness.widen(value), np.float64)
    value = np.where(np.abs(value) < 1e4, value, 1)
    return np.asarray(value * rng.uniform(0.99, 1, value.shape) + rng.uniform(0, 1e-3, value.shape))


def norm(values):
    """Without overflow."""
    return np.hypot.reduce(np.ravel(values).astype(np.float64), initial=0)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    case, rng = CASES[name], np.random.default_rng(zlib.crc32(name.encode()))
    source, entry = in_double(case.source), case.entry or ""
    outline, values = Outline(source, entry), case.inputs(rng)
    inputs = [generic(values[n], rng) if kind == "float64" else values[n] for n, kind, _ in outline.inputs]
    forward = tc.compile(source, entry, None, *inputs)

    def outputs_at(arguments):
        # An output of literals and integers alone is still float, and has no slope.
        return [output for output in as_tuple(forward(*arguments)) if output.dtype.kind == "f"]

    outputs = outputs_at(inputs)
    weights = [np.asarray(rng.standard_normal(y.shape) * np.isfinite(y), y.dtype) for y in outputs]
    text = tc.gradient(source, entry)
    backward = re.findall(r"^def (\w+)", text, re.MULTILINE)[-1]
    gradients = as_tuple(tc.compile(text, backward, None, *inputs, *weights)(*inputs, *weights))

    def agrees(i, gradient, step):
        direction = rng.standard_normal(gradient.shape)
        ends = [np.asarray(inputs[i] + sign * step * direction) for sign in (1, -1)]
        above, below = (outputs_at([*inputs[:i], end, *inputs[i + 1 :]]) for end in ends)
        measured, noise = 0.0, 0.0
        for weight, high, low in zip(weights, above, below):
            moved = (weight != 0) & (high != low)
            measured += np.sum(weight[moved] * (high[moved] - low[moved]))
            noise += 1e-15 * norm(high[moved])
        # A sum of terms with random signs is about as large as their norm.
        predicted = gradient * (ends[0] - ends[1])
        return abs(predicted.sum() - measured) <= 1e-5 * norm(predicted) + noise < np.inf

    varied = [i for i, (_, kind, _) in enumerate(outline.inputs) if kind == "float64"]
    for i, gradient in zip(varied, gradients, strict=True):
        assert gradient.shape == inputs[i].shape
        assert any(agrees(i, gradient, step) for step in STEPS), outline.inputs[i][0]
