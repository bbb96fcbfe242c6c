"""Gradients of a def: derived as source, or written by hand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ._compile import as_source
from ._native import Outline

Names = str | Sequence[str] | None


def _as_names(names: Names, role: str) -> list[str]:
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    if not names:
        raise ValueError(f"'{role}' names nothing; None stands for all")
    return list(names)


def gradient(tc: str, entry_point: str = "", *, wrt: Names = None, of: Names = None, save: bool = False) -> str:
    """The source of `<entry_point>_backward`, and of all that it calls.

    That def takes the inputs and then the gradients of the outputs `of`, and gives the gradients of the inputs `wrt`;
    by default those are all the floating ones. With `save` it also takes, between the two, outputs that it would else
    compute again. If the def does not give them all, the source has a `<entry_point>_forward` that does.
    A generic def is named with its types and ranks, as in "f<T=float,...=2>".
    """
    return Outline(as_source(tc), entry_point).differentiate(_as_names(wrt, "wrt"), _as_names(of, "of"), save, ())[0]


def make_autograd(forward_fun: Callable[..., Any], backward_fun: Callable[..., Any]) -> Callable[..., Any]:
    """A function of torch tensors with a hand-written gradient.

    `backward_fun` takes the inputs and then the outputs' gradients, and returns a gradient for each input.
    """
    from ._given_backward import GivenBackward

    return partial(GivenBackward.apply, forward_fun, backward_fun)
