"""Arrays for the mock driver. Importing this puts a mock in place of CuPy."""

import contextlib
import ctypes
import sys
import types

import numpy as np

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
state = types.SimpleNamespace(gpu=0, streams={0: 0, 1: 0})


class Plain:
    """An array of a framework without streams. It claims to be on a GPU."""

    def __init__(self, shape, dtype="float32", gpu=None):
        self.memory, self.gpu = np.zeros(shape, dtype), state.gpu if gpu is None else gpu

    def __dlpack__(self, stream=None):
        capsule = self.memory.__dlpack__()
        (ctypes.c_int32 * 2).from_address(pointer_in(capsule, b"dltensor") + 8)[:] = 2, self.gpu
        return capsule


class CuPyArray(Plain):
    pass


@contextlib.contextmanager
def device(gpu):
    before, state.gpu = state.gpu, gpu
    yield
    state.gpu = before


cuda = types.SimpleNamespace(
    Device=device, get_current_stream=lambda gpu: types.SimpleNamespace(ptr=state.streams[gpu])
)
sys.modules["cupy"] = types.SimpleNamespace(ndarray=CuPyArray, empty=CuPyArray, cuda=cuda)
