"""The search for a def's fastest options."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from typing import Any

from ._compile import Dynamic, FilePath, Options, as_dynamic, as_options, as_path, as_source, log, log_compilation, warn
from ._native import Def, Executor, MappingOptions, TuningBudget


class TunerConfig:
    """The limits of a search. Setters change the object and chain."""

    def __init__(self) -> None:
        self._budget = TuningBudget()

    def __getstate__(self) -> dict[str, Any]:
        fields = ["seconds", "candidates", "threads", "seed", "devices", "min_threads"]
        return {"_budget": {name: getattr(self._budget, name) for name in fields}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._budget = TuningBudget()
        for name, value in state["_budget"].items():
            if value is not None:  # only a seed can be None, and it starts so
                setattr(self._budget, name, value)

    def seconds(self, seconds: float) -> TunerConfig:
        """How long to search; by default 10."""
        self._budget.seconds = seconds
        return self

    def candidates(self, count: int) -> TunerConfig:
        """The most candidates to measure; by default there is no limit."""
        self._budget.candidates = count
        return self

    def threads(self, count: int) -> TunerConfig:
        """How many threads compile candidates; by default one for each core."""
        self._budget.threads = count
        return self

    def devices(self, numbers: str) -> TunerConfig:
        """The GPUs that measure, as in "0,1"; by default that of the tensors."""
        self._budget.devices = numbers
        return self

    def seed(self, seed: int) -> TunerConfig:
        """By default each search differs."""
        self._budget.seed = seed
        return self

    def tuner_min_launch_total_threads(self, count: int) -> TunerConfig:
        """On a GPU, candidates whose largest launch has fewer threads are left out."""
        self._budget.min_threads = count
        return self


def _display() -> tuple[int, Callable[[str], object]]:
    """Progress goes to a terminal if there is one, whose width this gives, and else to the log."""
    if sys.stderr is not None and sys.stderr.isatty():
        return shutil.get_terminal_size().columns, lambda text: print(text, end="", file=sys.stderr, flush=True)
    return 0, lambda line: log.info(line.rstrip())


def autotune_and_compile(
    tc: str,
    entry_point: str,
    *inputs: Any,
    starting_options: Options | None = None,
    tuner_config: TunerConfig | None = None,
    cache_filename: FilePath | None = None,
    load_from_cache: bool = False,
    store_to_cache: bool = False,
    dynamic: Dynamic = None,
) -> Executor:
    """Search for the fastest options for tensors like `inputs`, and return the def compiled with them.

    The result is recorded in the user's cache directory, where `define` and `compile` find it, or with
    `store_to_cache` in `cache_filename`. With `load_from_cache`, the search starts from the best options in that file.
    With `dynamic`, which is as for `define`, the search is over the sizes' intervals.
    Ctrl-C ends the search, and is raised once the best so far is recorded.
    """
    path = as_path(cache_filename)
    if bool(path) != (load_from_cache or store_to_cache):
        raise AssertionError("cache_filename goes with load_from_cache or store_to_cache, and they with it")
    definition, start = Def(as_source(tc), entry_point, as_dynamic(dynamic)), as_options(starting_options)
    if path and load_from_cache:
        if start is not None:
            raise AssertionError("give either starting_options or load_from_cache")
        start = next(iter(definition.tuned(inputs, path)), None)
        if start is None:
            raise AssertionError(f"'{path}' has no options for '{entry_point}' with these inputs")
    budget = (tuner_config or TunerConfig())._budget
    executor, warnings, summary = definition.tune(inputs, budget, start, path if store_to_cache else None, *_display())
    warn(warnings)
    log.info(summary)
    log_compilation(executor)
    return executor


def autotune(
    tc: str,
    entry_point: str,
    *inputs: Any,
    starting_options: Options | None = None,
    tuner_config: TunerConfig | None = None,
    cache_filename: FilePath | None = None,
    load_from_cache: bool = False,
    store_to_cache: bool = False,
    dynamic: Dynamic = None,
) -> MappingOptions:
    """Like `autotune_and_compile`, but return the options."""
    return autotune_and_compile(
        tc,
        entry_point,
        *inputs,
        starting_options=starting_options,
        tuner_config=tuner_config,
        cache_filename=cache_filename,
        load_from_cache=load_from_cache,
        store_to_cache=store_to_cache,
        dynamic=dynamic,
    ).options
