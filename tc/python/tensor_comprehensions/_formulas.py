"""The compiler's formulas for sizes, on torch's symbolic integers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

# As in tc/runtime/formulas.h.
_CONSTANT, _PARAMETER = 0, 1
_OPERATIONS: dict[int, Callable[[Any, Any], Any]] = {
    2: operator.add,
    3: operator.sub,
    4: operator.mul,
    5: lambda a, b: a // b if b != 0 else 0,
    6: lambda a, b: a % b if b != 0 else 0,
    7: torch.sym_min,
    8: torch.sym_max,
    9: lambda a, b: int(bool(a < b)),
    10: lambda a, b: int(bool(a == b)),
}


def evaluate(nodes: Sequence[tuple[int, int, int]], guard: int, results: list[int], values: list[Any]) -> list[Any]:
    """Each comparison is decided for today's values, and torch guards the graph with that decision."""

    @functools.cache
    def value_of(node: int) -> Any:
        operation, first, second = nodes[node]
        if operation in (_CONSTANT, _PARAMETER):
            return first if operation == _CONSTANT else values[first]
        return _OPERATIONS[operation](value_of(first), value_of(second))

    torch._check(value_of(guard) != 0)
    return [value_of(node) for node in results]
