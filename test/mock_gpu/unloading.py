"""More executors than a process keeps, to be run with module_driver.c in place of the real driver."""

import ctypes

import tensor_comprehensions as tc
from arrays import CuPyArray, state

SOURCE = "def twice(float(N) X) -> (Y) { Y(i) = 2 * X(i) }"
KEPT, CAPTURING = 2048, 99

driver = ctypes.CDLL("libcuda.so.1")
x, copies = CuPyArray(5), []


def call_copies(count, stream):
    state.streams[0] = stream
    for _ in range(count):
        copies.append(tc.define(SOURCE).twice)
        copies[-1](x)


# A graph keeps the kernels of a def that is gone, of an executor that is gone, and of one that is only old.
state.streams[0] = CAPTURING
tc.define(SOURCE).twice(x)
tc.compile(SOURCE, "twice", None, x)(x)
call_copies(1, CAPTURING)

call_copies(KEPT - 1, 1)
assert (driver.loaded_modules(), driver.count_waits()) == (KEPT + 2, 0)

# To wait would spoil a capture, so unloading is put off.
call_copies(1, CAPTURING)
assert (driver.loaded_modules(), driver.count_waits()) == (KEPT + 3, 0)
call_copies(1, 1)
assert (driver.loaded_modules(), driver.count_waits()) == (KEPT // 4 * 3 + 3, 1)

driver.cuCtxSynchronize()
copies.clear()
assert driver.loaded_modules() == 4
