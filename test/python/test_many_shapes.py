"""A process that meets ever new shapes keeps a bounded number of kernels, and never unloads one that is still needed.

As a program, with a device and a range, it puts those shapes into the cache.
"""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensor_comprehensions as tc

KEPT, MANY_COMPILATIONS = 2048, 64
SOURCE = "def twice(float(N) X) -> (Y) { Y(i) = 2 * X(i) }"


def torch_for(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch


def loaded_kernels():
    return len(set(re.findall(r"/kernel\d+\.so", Path("/proc/self/maps").read_text())))


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def flood(x, hot=lambda x: None):
    """Each copy of a def loads kernels of its own, and so stands for a new shape that needs no compiler."""
    copies = [tc.define(SOURCE).twice for _ in range(KEPT + 100)]
    for copy in copies:
        copy(x)
        hot(x)
    return copies


def test_the_kernels_used_longest_ago_are_unloaded_unless_somebody_holds_them():
    x, before = np.ones(3, "f"), loaded_kernels()
    asked = []
    ops = tc.define(SOURCE, lambda source, name, x: asked.append(len(x)) or "naive")
    held = ops.twice.executor(x[:1])
    ops.twice(x[:2])
    copies = flood(x, hot=ops.twice)
    assert KEPT // 2 < loaded_kernels() <= before + KEPT
    assert held(x[:1]).tolist() == [2] and ops.twice(x[:2]).tolist() == [2, 2]
    assert asked == [1, 2, 3, 2]
    assert all(copy(x).tolist() == [2, 2, 2] for copy in copies[::50])
    del copies, ops, held
    assert loaded_kernels() <= before


def test_whoever_keeps_recompiling_a_def_is_told_once():
    # Without elements there is nothing for the C compiler to do.
    function = tc.define("def restless(float(M) A, float(N,0) B) -> (Y) { Y(n,k) = B(n,k) }", dynamic=False).restless
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for size in range(2 * MANY_COMPILATIONS + 1):
            function(np.ones(1, "f"), np.ones((size + 1, 0), "f"))
            assert len(told) == (size + 1 >= MANY_COMPILATIONS)
    assert "'restless' has been compiled 64 times" in str(told[0].message)
    assert "'B' was float(63,0), and now is float(64,0)" in str(told[0].message)
    assert (told[0].category, told[0].filename) == (RuntimeWarning, __file__)


def test_kernels_that_are_queued_or_in_a_graph_outlive_their_def_and_a_flood():
    torch = torch_for("cuda")
    x = torch.ones(1000, device="cuda")
    captured, queued, dropped = (tc.define(SOURCE).twice for _ in range(3))
    outputs = [function(x) for function in (captured, queued, dropped)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured(x, outputs=outputs[0])
    x += 1
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        dropped(x, outputs=outputs[2])
        del captured, dropped
        torch.cuda._sleep(5 * 10**9)
        queued(x, outputs=outputs[1])
    flood(x)
    graph.replay()
    torch.cuda.synchronize()
    assert all(output.tolist() == [4] * 1000 for output in outputs)


@pytest.mark.filterwarnings("ignore:.*has been compiled")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_memory_stops_growing_with_thousands_of_shapes(device):
    torch = torch_for(device)
    if device == "cpu" and "TC_TEST_SHAPES" not in os.environ:
        pytest.skip("it takes minutes: set TC_TEST_SHAPES=10000")
    count, cores = int(os.environ.get("TC_TEST_SHAPES", 10_000)), min(len(os.sched_getaffinity(0)), 16)
    if cores > 2:
        ranges = [map(str, (first, count + 1, cores)) for first in range(1, cores + 1)]
        workers = [subprocess.Popen([sys.executable, __file__, device, *each]) for each in ranges]
        assert [worker.wait() for worker in workers] == [0] * cores

    function, x, used = tc.define(SOURCE).twice, torch.arange(float(count), device=device), []
    expected, before = 2 * x, loaded_kernels()
    for size in range(1, count + 1):
        assert torch.equal(function(x[:size]), expected[:size])
        # The number of executors rises and falls with about this period.
        if size % (KEPT // 4) == 0:
            free = torch.cuda.mem_get_info()[0] / 1e6 if device == "cuda" else 0
            used.append((size, round(resident_megabytes()), round(-free), loaded_kernels()))
    print("shapes, MB on the host, MB on the GPU less its size, shared objects:", *used, sep="\n")
    settled, last = next(row for row in used if row[0] >= 2 * KEPT), used[-1]
    assert last[1] - settled[1] < 16 and last[2] - settled[2] < 16 and last[3] <= before + KEPT


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sizes = range(*map(int, sys.argv[2:]))
    whole = torch_for(sys.argv[1]).empty(sizes.stop, device=sys.argv[1])
    for size in sizes:
        tc.compile(SOURCE, "twice", None, whole[:size])
