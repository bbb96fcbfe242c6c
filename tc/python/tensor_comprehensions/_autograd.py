"""A def as a node of torch's autograd. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ._compile import Function, QuietFunction
from ._fake import entry_of, infer, instance_name, is_floating, typical_size, unknowns
from ._frameworks import Torch
from ._native import Error, Executor, Outline, Recomputation

Inputs = tuple[Any, ...]
Positions = tuple[int, ...]


def run(function: Function, inputs: Inputs) -> Sequence[Any]:
    """Gradients must be off."""
    result = function(*inputs)
    return () if result is None else result if isinstance(result, tuple) else (result,)


def wants_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _number_in(value: Any) -> Any:
    """An array of rank 0 may change before the backward pass, and only torch would notice."""
    return value.item() if hasattr(value, "item") else value


class Derived(QuietFunction):
    """A def that was written for a gradient. The options factory may know nothing of it, and give None."""

    # Of the user's def, if this one stands in for it.
    original: Outline | None = None

    def _compile(self, inputs: Inputs, outputs: Any) -> Executor:
        if self.original:
            infer(self.original, inputs)  # so that a mistake is shown in the user's source
        return super()._compile(inputs, outputs)

    def _dispatch(self, inputs: Inputs, outputs: Any) -> Any:
        if self.original and not unknowns(self.original, inputs):
            infer(self.original, inputs)
        return super()._dispatch(inputs, outputs)


@dataclass(frozen=True)
class Passes:
    forward: Function
    backward: Function
    saved: list[int]  # positions among the outputs of `forward`
    read_inouts: list[int]


class Instances:
    """Calls a def under autograd."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._by_name: dict[str, Differentiable] = {}

    def __call__(self, inputs: Inputs) -> Any:
        source, name = self.function._tc, self.function.__name__
        if name not in self._by_name:
            name = instance_name(source, name, inputs)
        if name not in self._by_name:
            self._by_name[name] = Differentiable(self.function, name, entry_of(source, name, len(inputs)).inouts)
        outputs = self._by_name[name].apply(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


class Differentiable:
    """An instance of a def, and the defs that have been derived from it."""

    def __init__(self, function: Function, name: str, inouts: Sequence[int] = ()) -> None:
        self.function, self.inouts = function, inouts
        self.outline = Outline(function._tc, name)
        self.inputs, self.outputs = self.outline.inputs, self.outline.outputs
        self.floating_outputs = tuple(i for i, (_, kind, _) in enumerate(self.outputs) if is_floating(kind))
        self._passes: dict[tuple[Positions, Positions, bool, Positions], Passes] = {}
        self._higher: dict[tuple[Positions, Positions], Differentiable] = {}

    def apply(self, inputs: Inputs) -> Sequence[Any]:
        for i in self.inouts:
            if wants_gradient(inputs[i]):
                Torch.end_history(inputs[i], self.inputs[i][0])
        wanted = tuple(i for i, value in enumerate(inputs) if wants_gradient(value))
        if not (wanted and self.floating_outputs and torch.is_grad_enabled()):
            with torch.no_grad():
                return run(self.function, inputs)
        for i, ((name, _, rank), value) in enumerate(zip(self.inputs, inputs)):
            if (rank > 0 or i in self.inouts) and not isinstance(value, torch.Tensor):
                raise Error(f"'{name}' must be a torch tensor, since '{self.inputs[wanted[0]][0]}' requires a gradient")
        outputs: Sequence[Any] = Def.apply(self, wanted, *inputs)
        return outputs

    @cached_property
    def _recomputation(self) -> Recomputation | None:
        recomputation = self.outline.recomputation()
        return recomputation if recomputation.depends_on_shapes else None

    def overruled_for(self, inputs: Inputs) -> Positions:
        """The contractions for which these shapes overrule what is usually saved."""
        if self._recomputation is None:
            return ()
        return tuple(self._recomputation.at([list(map(typical_size, getattr(x, "shape", ()))) for x in inputs]))

    def passes(self, wanted: Positions, given: Positions, save: bool = True, overruled: Positions = ()) -> Passes:
        key = wanted, given, save, overruled
        if key not in self._passes:
            source, forward_name, backward_name, saved, read_inouts = self.outline.differentiate(
                [self.inputs[i][0] for i in wanted], [self.outputs[i][0] for i in given], save, overruled
            )
            forward = self.function
            if forward_name:
                forward = self._derived(source, forward_name)
                forward.original = self.outline
            backward = self._derived(source, backward_name)
            self._passes[key] = Passes(forward, backward, saved, read_inouts)
        return self._passes[key]

    def _derived(self, source: str, name: str) -> Derived:
        """Its own sizes, such as those of an output's gradient, follow from the dynamic ones."""
        dynamic = self.function._dynamic
        if dynamic not in ("", "all", "none"):
            known = {*self.outline.size_names, *(name for name, _, _ in self.inputs)}
            named = [size for size in dynamic.split(",") if size.partition(":")[0].strip() in known]
            own = [size for size in Outline(source, name).size_names if named and size not in known]
            dynamic = ",".join(named + own)
        return Derived(source, name, self.function._factory, self.function._cache, dynamic)

    def higher(self, wanted: Positions, given: Positions) -> Differentiable:
        """The backward def that takes nothing saved, so that its own gradient misses no path to the inputs."""
        if (wanted, given) not in self._higher:
            backward = self.passes(wanted, given, save=False).backward
            self._higher[wanted, given] = Differentiable(backward, backward.__name__)
        return self._higher[wanted, given]


class Def(torch.autograd.Function):  # type: ignore[misc]
    """Its name shows in a result's `grad_fn`."""

    @staticmethod
    def forward(context: Any, owner: Differentiable, wanted: Positions, *inputs: Any) -> tuple[Any, ...]:
        context.overruled = owner.overruled_for(inputs)
        passes = owner.passes(wanted, owner.floating_outputs, True, context.overruled)
        results = run(passes.forward, inputs)
        context.owner, context.wanted = owner, wanted
        context.numbers = [None if isinstance(value, torch.Tensor) else _number_in(value) for value in inputs]
        tensors: list[Any] = [value if isinstance(value, torch.Tensor) else None for value in inputs]
        for i in owner.inouts:
            tensors[i] = inputs[i] if inputs[i].ndim > 0 else inputs[i].unsqueeze(0)
            if i not in passes.read_inouts:  # so a later update does no harm
                context.numbers[i], tensors[i] = tensors[i], None
        context.save_for_backward(*tensors, *(results[i] for i in passes.saved))
        context.set_materialize_grads(False)
        return tuple(results[: len(owner.outputs)])

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        owner, wanted, tensors = context.owner, context.wanted, context.saved_tensors
        inputs = tuple(number if tensor is None else tensor for tensor, number in zip(tensors, context.numbers))
        given = tuple(i for i in owner.floating_outputs if gradients[i] is not None)
        seeds = tuple(gradients[i] for i in given)
        results: Sequence[Any] = ()
        if given and torch.is_grad_enabled():
            results = owner.higher(wanted, given).apply(inputs + seeds)
        elif given:
            passes = owner.passes(wanted, given, True, context.overruled)
            results = run(passes.backward, inputs + tensors[len(inputs) :] + seeds)
        found = dict(zip(wanted, results))
        return None, None, *(found.get(i) for i in range(len(inputs)))
