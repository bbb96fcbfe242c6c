"""The fuzzers' first inputs, made from the project's cases, manual and test data."""

from __future__ import annotations

import io
import random
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PROBLEMS = [
    "examples/matmul.tc A=64x64 B=64x64",
    "examples/softmax.tc X=2x100000 scale=1",
]
OPTIONS = [
    "",
    "tile_operation: mma",
    "tile_operation: wgmma cluster_size: 2 ping_pong: true pipeline_depth: 3 tile_band: 4",
    "tiling { sizes: 32 sizes: 32 sizes: 8 } block { x: 32 y: 4 } grid { x: 16 y: 16 z: 1 } unroll: 4",
    "mapper: affine threads: 8 threads: 16 thread_tile: 2 thread_tile: 4 use_shared_memory: true shared_depth: 2",
    "mapper: affine tiling { sizes: 4 } use_private_memory: true private_depth: 1 max_shared_memory: 4096",
    "mapper: reduction threads: 32 thread_tile: 4 split: 2 flatten: true",
    "mapper: contraction tiling { sizes: 64 sizes: 64 sizes: 16 } split: 2 pipeline_depth: 2 pack_operands: true",
    "mapper: chain tiling { sizes: 64 sizes: 64 } split: 1 pipeline_depth: 2",
    "outer_schedule_options { fusion_strategy: Min } overrides { group: 0 options { unroll: 2 split: 3 } }",
]


@cache
def cases() -> list[Any]:
    sys.path.insert(0, str(ROOT / "test/conformance"))
    files = sorted((ROOT / "test/conformance/cases").glob("*.py"))
    return [case for file in files for case in runpy.run_path(str(file))["CASES"]]


@cache
def cache_tests() -> dict[str, Any]:
    return runpy.run_path(str(ROOT / "test/cli/test_cache_command.py"))


def with_choices(text: bytes) -> bytes:
    """After the comment from which a target takes its sizes and device."""
    return b"#" + bytes(random.randrange(33, 127) for _ in range(6)) + b"\n" + text


def sources(tensorc: Path) -> Iterator[bytes]:
    for case in cases():
        yield with_choices(case.source.encode()) if isinstance(case.source, str) else case.source
    for file in [*ROOT.glob("examples/*.tc"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.py")]:
        for text in re.findall(rb"def \w+\([^{}:]*\) -> \([^{}]*\{[^{}]*\}", file.read_bytes()):
            yield with_choices(text)


def option_texts(tensorc: Path) -> Iterator[bytes]:
    for text in OPTIONS * 10:
        yield with_choices(text.encode())


def options(tensorc: Path) -> Iterator[bytes]:
    yield from (text.encode() for text in [*OPTIONS, "32, 8", "generic_mapping_options { unroll: 2 } block { x: 8 }"])
    flat, message = cache_tests()["flat_options"](8), cache_tests()["message"]
    yield from (flat, cache_tests()["gpu_options"](8), flat + message((18, message((1, 1), (2, message((7, 2)))))))


def arrays(tensorc: Path) -> Iterator[bytes]:
    for case in cases():
        if case.name.startswith("npy"):
            yield from (value for value in case.inputs(np.random.default_rng(0)).values() if isinstance(value, bytes))
    for dtype in ("?", "i1", ">u2", "<f4", ">f8", "V2"):
        for shape in ((), (3,), (2, 0), (2, 1, 3)):
            file = io.BytesIO()
            np.save(file, np.zeros(shape, dtype, "F"))
            yield file.getvalue()


def output_of(tensorc: Path, line: str) -> bytes:
    return subprocess.run([tensorc, *line.split()], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def plans(tensorc: Path) -> Iterator[bytes]:
    for problem in PROBLEMS:
        yield output_of(tensorc, f"explain {problem} --target=sm_90 --stage=plan --json")


def caches(tensorc: Path) -> Iterator[bytes]:
    yield from (file.read_bytes() for file in (ROOT / "test/cache/data").iterdir())
    yield from (content for content, _, _ in cache_tests()["FILES_OF_2018"].values())
    # Some paths are taken only by entries of the running version.
    with tempfile.TemporaryDirectory() as folder:
        output_of(tensorc, f"bench examples/matmul.tc A=2x2 B=2x2 --device=emulator --cache={folder}/cache")
        yield Path(folder, "cache").read_bytes()


# For each target in fuzzer.cc: its seeds, given the path of tensorc, and the length of its longest input.
TARGETS: dict[str, tuple[Callable[[Path], Iterator[bytes]], int]] = {
    "source": (sources, 1500),
    "lowering": (sources, 600),
    "options": (options, 500),
    "mapping": (option_texts, 300),
    "npy": (arrays, 500),
    "plan": (plans, 12000),
    "cache": (caches, 30000),
}
