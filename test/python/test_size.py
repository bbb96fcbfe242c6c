"""Tensors of more than 2^32 elements, and more work than a grid holds, through each mapper.

A large GPU runs the cases whole. Without one they are planned at that size, and run at a small one on arrays whose rows
lie so far apart that offsets still pass 2^32. Values are small random integers: sums are exact, and a wrapped index shows.
"""

import gc
import math
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensor_comprehensions as tc
from tensor_comprehensions._native import Outline

torch = pytest.importorskip("torch")

LARGE, SMALL = 66_000, 80
TYPES = {"int8": torch.int8, "int32": torch.int32, "half": torch.float16, "float": torch.float32}
TITLES = {"registers": "\n", "mma": " on tensor cores(?!, by warpgroups)", "wgmma": " on tensor cores, by warpgroups"}
needs_large_gpu = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_properties(0).total_memory < 64 << 30,
    reason="there is no GPU with 64 GiB",
)


@dataclass
class Case:
    source: str
    shapes: list
    # From a slice of the output's first dimension, and the inputs, to that part of the output.
    expected: Callable
    # A pattern that the schedule must have on an H100.
    schedule: str
    options: str = ""
    # Changes the random inputs in place.
    prepare: Callable = lambda *inputs: None
    tolerance: float = 0
    # The output is checked in this many parts.
    chunks: int = 64

    def types(self):
        return [TYPES[name] for name in re.findall(r"(\w+)\([^()]*\) \w", self.source.partition("->")[0])]

    def empty_output(self, inputs):
        kind, shape = Outline(self.source, "f").infer([x.shape for x in inputs], [0] * len(inputs))[0]
        return torch.empty(shape, dtype=getattr(torch, kind), device=inputs[0].device)

    def mapping_options(self):
        return tc.MappingOptions.from_text(self.options)


def slices(length, count=64):
    step = -(-length // count)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def permute(_, index):
    index.copy_(torch.randperm(len(index), device=index.device))


def plant_peaks(x):
    for row, back in enumerate([len(x[0]) // 2, 9, 1]):
        x[row, -back] = 5


def ask_for_keys(q, k, _):
    """Each query then weighs little else than one key, and those crowd towards the end."""
    q.copy_(k[len(k) - 1 - torch.arange(len(q), device=q.device) ** 2 * len(k) // len(q) ** 2])


def stencil(s, x):
    top, middle, bottom = (x[s.start + i : s.stop + i] for i in range(3))
    return top[:, :-2] + 2 * middle[:, 1:-1] + 3 * bottom[:, 2:]


def convolution(s, x, w):
    padded = torch.nn.functional.pad(x[s].float(), (0, 0, 1, 1))
    return sum(padded[:, k : k + x.shape[1]] @ w[:, k].float().T for k in range(3))


def attention(s, q, k, v):
    return torch.softmax(q[s].float() @ k.float().mT / 4, -1) @ v.float()


def attention_by_keys(s, q, k, v):
    levels, parts = [], []
    for keys in slices(len(k)):
        levels.append(torch.logsumexp(q[s].float() @ k[keys].float().T / 4, -1, keepdim=True))
        parts.append(attention(s, q, k[keys], v[keys]))
    return (torch.softmax(torch.stack(levels), 0) * torch.stack(parts)).sum(0)


def causal_attention(s, q, k, v):
    positions = torch.arange(len(k), device=k.device)
    scores = torch.einsum("ihd,jhd->hij", q[s].float(), k.float()) / 4
    weights = torch.softmax(scores.masked_fill(positions > positions[s, None], -math.inf), -1)
    return torch.einsum("hij,jhd->ihd", weights, v.float())


def attention_source(kind, rows="i", keys="j", each="i", mask=""):
    """`rows` and `keys` are the subscripts of Q and of K before the last, and `each` those of a row."""
    q, k = (f"{kind}({subscripts.upper()},D)" for subscripts in (rows, keys))
    return f"""def f({q} Q, {k} K, {k} V) -> (O) {{
      Dot({each},j) +=! float(Q({rows},d)) * float(K({keys},d))
      Score({each},j) = {f"{mask} ? Dot({each},j) / 4 : -inf" if mask else f"Dot({each},j) / 4"}
      Top({each}) max=! Score({each},j)
      E({each},j) = exp(Score({each},j) - Top({each}))
      Z({each}) +=! E({each},j)
      P({each},j) = {kind}(E({each},j) / Z({each}))
      O({rows},d) +=! P({each},j) * V({keys},d) }}"""


def affine_cases(side):
    square, tall = (side + 1, side + 1), (side * side // 64 + 3, 64)
    negate = "def f(int8(M,N) X) -> (Y) { Y(m,n) = -X(m,n) }", [square], lambda s, x: -x[s], "mapper affine"
    return {
        "pointwise": Case(*negate),
        "more tiles than a grid has blocks": Case(*negate, "tiling { sizes: [1, 1] } block { x: 1 } flatten: false"),
        "more tiles than blocks along y": Case(
            *negate, "tiling { sizes: [1024, 1] } block { x: 1 y: 256 } grid { x: 3 y: 65535 }"
        ),
        "transpose": Case(
            "def f(half(M,N) X) -> (Y) { Y(n,m) = X(m,n) }", [square], lambda s, x: x.T[s], "mapper affine"
        ),
        "stencil": Case(
            "def f(half(M,N) X) -> (Y) { Y(m,n) = X(m,n) + 2 * X(m + 1,n + 1) + 3 * X(m + 2,n + 2) }",
            [square],
            stencil,
            "mapper affine",
        ),
        "gather": Case(
            "def f(half(M,N) X, int32(M) I) -> (Y) { Y(m,n) = X(I(m),n) }",
            [tall, tall[:1]],
            lambda s, x, i: x[i[s]],
            "mapper affine",
            prepare=permute,
        ),
        "scatter": Case(
            "def f(half(M,N) X, int32(M) I) -> (float(M,N) Y) { Y(I(m),n) +=! float(X(m,n)) }",
            [tall, tall[:1]],
            lambda s, x, i: x[i.argsort()[s]],
            "mapper affine",
            prepare=permute,
        ),
    }


def reduction_cases(side):
    square, longest = (side + 1, side + 1), min(side * side // 2, 2**31 - 1)
    total = (
        "def f(int8(M,N) X) -> (Y) { Y(0) +=! int64(X(m,n)) }",
        [square],
        lambda s, x: sum(x[rows].sum() for rows in slices(len(x)))[None],
    )
    half = 2 ** (side.bit_length() - 2)
    return {
        "rows": Case(
            "def f(half(M,N) X) -> (Y) { Y(m) +=! float(X(m,n)) }",
            [square],
            lambda s, x: x[s].float().sum(1),
            "mapper reduction",
        ),
        "columns": Case(
            "def f(half(M,N) X) -> (Y) { Y(n) +=! float(X(m,n)) }",
            [square],
            lambda s, x: x[:, s].float().sum(0),
            "mapper reduction",
            "mapper: reduction",
        ),
        "everything": Case(*total, "split.*\nmapper reduction"),
        "everything as one row": Case(*total, f"1 rows of {square[0] ** 2}", "mapper: reduction split: 1"),
        "argmax of the longest rows": Case(
            "def f(half(M,N) X) -> (Y) { Top(m) max=! X(m,n)  Y(m) min=! X(m,n) == Top(m) ? n : N }",
            [(3, longest)],
            lambda s, x: x[s].argmax(1),
            "mapper reduction",
            prepare=plant_peaks,
        ),
        "rows that blocks share": Case(
            "def f(half(M,N) X) -> (Y) { Sum(m) +=! float(X(m,n))  Y(m,n) = int32(X(m,n) + Sum(m)) }",
            [(side // 4, side * 4 + 1)],
            lambda s, x: x[s] + x[s].float().sum(1, keepdim=True),
            r"\d\d+ blocks x \d+ threads share a row",
            f"mapper: reduction grid {{ x: {min(32, side // 40)} }} threads: [1, 256, 1]",
        ),
        "as many rows as a grid has blocks": Case(
            "def f(int8(L,M,N) X) -> (Y) { Y(l,m) max=! X(l,m,n) }",
            [(2 * half - 1, half, 3)],
            lambda s, x: x[s].amax(2),
            "a block has 1 rows",
            "mapper: reduction threads: [1, 32, 1] thread_tile: [1, 1, 1]",
        ),
    }


def product_cases(side, kind, operation, schedule):
    tall, how = (side * side // 64 + 3, 64), (schedule, f"mapper: contraction tile_operation: {operation}")
    matmul = f"def f({kind}(M,K) A, {kind}(K,N) B) -> (C) {{ C(m,n) +=! A(m,k) * B(k,n) }}"
    return {
        "many rows": Case(matmul, [tall, (64, 64)], lambda s, a, b: a[s].float() @ b.float(), *how),
        "large result": Case(matmul, [(side, 64), (64, side)], lambda s, a, b: a[s].float() @ b.float(), *how),
        "many steps": Case(
            f"def f({kind}(K,M) A, {kind}(K,N) B) -> (C) {{ C(m,n) +=! float(A(k,m)) * float(B(k,n)) }}",
            [tall, (tall[0], 32)],
            lambda s, a, b: sum(a[k].float().T @ b[k].float() for k in slices(len(a))),
            *how,
            chunks=1,
        ),
        "many windows": Case(
            f"""def f({kind}(B,L,C) X, {kind}(O,3,C) W) -> (Y) {{
              Y(b,l,o) +=! (l + k >= 1 && l + k <= L ? X(b,l + k - 1,c) : 0) * W(o,k,c) where l in 0:L }}""",
            [(tall[0] // 32 + 1, 32, 64), (64, 3, 64)],
            convolution,
            *how,
        ),
        "many products": Case(
            f"def f({kind}(L,M,K) A, {kind}(L,K,N) B) -> (C) {{ C(l,m,n) +=! A(l,m,k) * B(l,k,n) }}",
            [(tall[0] // 64 + 1, 64, 64), (tall[0] // 64 + 1, 64, 32)],
            lambda s, a, b: a[s].float() @ b[s].float(),
            *how,
        ),
    }


def chain_cases(side, kind, operation, schedule):
    tall, few = (side * side // 64 + 3, 64), (64, 64)
    how = {"schedule": schedule, "options": f"mapper: chain tile_operation: {operation}", "tolerance": 0.01}
    return {
        "many queries": Case(attention_source(kind), [tall, few, few], attention, **how),
        "many keys": Case(
            attention_source(kind), [few, tall, tall], attention_by_keys, prepare=ask_for_keys, chunks=1, **how
        ),
    }


def cases(side):
    table = affine_cases(side) | reduction_cases(side)
    for kind, operation in ("float", "registers"), ("half", "mma"), ("half", "wgmma"):
        for mapper, some in ("contraction", product_cases), ("chain", chain_cases):
            found = some(side, kind, operation, f"mapper {mapper}{TITLES[operation]}")
            table |= {f"{name}, by {operation}": case for name, case in found.items()}
    tokens, heads = 2 ** (side.bit_length() - 1), (side, 16, 16)
    table["long attention"] = Case(
        attention_source("half", "i,h", "j,h", "h,i", "j <= i"),
        [(tokens, 2, 128)] * 3,
        causal_attention,
        "mapper chain" + TITLES["wgmma"],
        tolerance=0.01,
    )
    table["many heads"] = Case(
        attention_source("half", "h,i", "h,j", "h,i"),
        [heads] * 3,
        lambda s, q, k, v: attention(slice(None), q[s], k[s], v[s]),
        "mapper chain",
        "mapper: chain",
        tolerance=0.01,
    )
    return table


each_case = pytest.mark.parametrize("name", cases(SMALL))


def fill_randomly(case, inputs):
    torch.manual_seed(0)
    for x in inputs:
        for rows in slices(len(x)):
            x[rows].random_(-3, 4)
    case.prepare(*inputs)


def check(case, executor, inputs, output):
    output.fill_(99)
    executor(*inputs, outputs=output)
    for rows in slices(len(output), case.chunks):
        error = (output[rows].double() - case.expected(rows, *inputs)).abs().max().item()
        assert error <= case.tolerance, f"in the rows {rows}"
    executor.check()


def explain(case, stage):
    function = tc.define(case.source, lambda *_: case.mapping_options()).f
    return function.explain(*map(phantom, case.shapes, case.types()), stage=stage, target="sm_90")


def phantom(shape, dtype):
    """A row-major array without memory."""
    first = torch.zeros(1, dtype=dtype).numpy()
    strides = [first.itemsize * math.prod(shape[d + 1 :]) for d in range(len(shape))]
    return np.lib.stride_tricks.as_strided(first, shape, strides)


def far_apart(like):
    """A tensor of that shape and type whose last row starts beyond element 2^32. Only its rows take memory."""
    pitch = (2**32 // max(len(like) - 1, 1) // 64 + 1) * 64
    no_reserve = 0x4000
    memory = mmap.mmap(-1, (pitch * len(like)) * like.itemsize, mmap.MAP_PRIVATE | no_reserve)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=like.dtype).as_strided(like.shape, (pitch, *like.stride()[1:]))


@each_case
def test_a_large_case_is_planned_with_its_mapper_and_a_grid_that_cuda_takes(name):
    case = cases(LARGE)[name]
    assert re.search(case.schedule, explain(case, "schedule"))
    grids = re.findall(r"^kernel \w+: grid (\d+)x(\d+)x(\d+)", explain(case, "kernel"), re.MULTILINE)
    assert grids and (np.int64(grids) <= [2**31 - 1, 65535, 65535]).all()


@pytest.mark.parametrize(
    ("name", "changes", "refusal"),
    [
        (
            "pointwise",
            {"options": "tiling { sizes: [1, 1] } grid { x: 1 y: 65536 }"},
            "along y, but the limit is 65535",
        ),
        ("as many rows as a grid has blocks", {"shapes": [(2**16, 2**15, 3)]}, "too many points"),
        (
            "large result, by registers",
            {"options": "mapper: contraction threads: [4, 8] thread_tile: [1, 1]", "shapes": [(2**19, 8), (8, 2**17)]},
            r"fewer than 2\^31 blocks",
        ),
    ],
    ids=["affine", "reduction", "contraction"],
)
def test_options_that_need_too_large_a_grid_are_refused(name, changes, refusal):
    with pytest.raises(tc.OptionsError, match=refusal):
        explain(replace(cases(LARGE)[name], **changes), "kernel")


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, "emulator") for name in cases(SMALL)]
    + [(name, "cpu") for name, case in cases(SMALL).items() if not case.options or name.endswith("registers")],
)
def test_rows_that_lie_beyond_element_2_to_the_32_are_reached(name, device):
    case = cases(SMALL)[name]
    dense = [torch.empty(shape, dtype=dtype) for shape, dtype in zip(case.shapes, case.types())]
    fill_randomly(case, dense)
    inputs = [far_apart(x).copy_(x) for x in dense]
    output = far_apart(case.empty_output(dense))
    options = case.mapping_options() if device == "emulator" else None
    check(case, tc.compile(case.source, "f", options, *inputs, outputs=output, device=device), inputs, output)


@needs_large_gpu
@each_case
def test_a_large_case_is_right_on_a_gpu(name):
    case = cases(LARGE)[name]
    if torch.cuda.get_device_capability() != (9, 0) and "warpgroups" in case.schedule:
        pytest.skip("only sm_90 has wgmma")
    gc.collect()  # a case that failed may still hold its tensors
    torch.cuda.empty_cache()
    inputs = [torch.empty(shape, dtype=dtype, device="cuda") for shape, dtype in zip(case.shapes, case.types())]
    fill_randomly(case, inputs)
    function = tc.define(case.source, lambda *_: case.mapping_options()).f
    assert re.search(case.schedule, function.explain(*inputs, stage="schedule"))
    check(case, function.executor(*inputs), inputs, case.empty_output(inputs))
