"""What the families share."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import itertools
import math
import os
import random
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import triton
from torch import Tensor
from workloads import Maker

T = TypeVar("T")
Normal = Callable[..., Maker]  # f32, bf16 or the like
SPECIAL = 16  # an exponential takes as long as this many float operations


def size(full: T, small: T) -> T:
    return small if os.environ.get("SMALL") == "1" else full


def then(make: Maker, change: Callable[[Tensor], Tensor]) -> Maker:
    return lambda device: change(make(device))


def gain(make: Normal, n: int) -> Maker:
    """A norm's factors, which are near 1."""
    return then(make(n, scale=0.2), lambda g: g + 1)


def weights(make: Normal, *shape: int, fan_in: float | None = None) -> Maker:
    """A layer's weights, scaled so that its results are about as large as its inputs."""
    return make(*shape, scale=(fan_in or math.prod(shape[1:])) ** -0.5)


def pieces(total: int, count: int) -> list[int]:
    """Uneven lengths, none 0, that add up to `total`."""
    cuts = [0, *sorted(random.Random(1).sample(range(1, total), count - 1)), total]
    return [b - a for a, b in itertools.pairwise(cuts)]


def starts(lengths: list[int]) -> list[int]:
    return [0, *itertools.accumulate(lengths)]


def owners(lengths: list[int]) -> list[int]:
    return [i for i, length in enumerate(lengths) for _ in range(length)]


def native(x: Tensor) -> bool:
    """Whether this is a timed call on a GPU, and not the reference in a wider type."""
    return bool(x.is_cuda and x.itemsize == 2)


@torch.compiler.disable(recursive=False)
def iterate(step: Callable[..., T], state: T, items: Iterable[Any]) -> list[T]:
    """The state after each step. torch.compile compiles the step once, and does not unroll the loop."""
    states = []
    for item in items:
        state = step(state, item)
        states.append(state)
    return states


@torch.compiler.disable(recursive=False)
def fold(step: Callable[..., T], state: T, items: Iterable[Any]) -> T:
    """The last state of `iterate`."""
    for item in items:
        state = step(state, item)
    return state


def tuned(names: str, *choices: tuple[int, ...]) -> Any:
    """Lets Triton take the fastest choice. Each has a value for every name, and then the numbers of warps and stages."""
    configs = [triton.Config(dict(zip(names.split(), sizes)), warps, stages) for *sizes, warps, stages in choices]
    return triton.autotune(configs, key=[])
