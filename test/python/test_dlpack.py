"""What DLPack lets a producer say, and no framework here does."""

import ctypes

import numpy as np
import pytest
import tensor_comprehensions as tc
from numpy.testing import assert_array_equal

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
READ_ONLY, IS_COPIED = 1, 2
PINNED, OPENCL = 3, 4


class Versioned(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint32) for name in ["major", "minor"]),
        *((name, ctypes.c_uint64) for name in ["manager", "deleter", "flags", "data"]),
        *((name, ctypes.c_int32) for name in ["device_type", "device_id", "ndim"]),
        *((name, ctypes.c_uint16) for name in ["code_and_bits", "lanes"]),
        *((name, ctypes.c_uint64) for name in ["shape", "strides", "byte_offset"]),
    ]


class Edited:
    """A NumPy array whose description has some other fields."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        description = Versioned.from_address(pointer_in(capsule, b"dltensor_versioned"))
        for name, value in self.fields.items():
            setattr(description, name, value)
        return capsule


@pytest.fixture(scope="module")
def twice():
    return tc.define("def twice(float(M,N) X) -> (Y) { Y(m,n) = 2 * X(m,n) }").twice


@pytest.fixture
def x():
    return np.arange(12, dtype="f").reshape(4, 3)


@pytest.mark.parametrize(
    "fields", [{"minor": 99}, {"strides": 0}, {"flags": READ_ONLY | IS_COPIED}, {"device_type": PINNED}], ids=str
)
def test_an_input_may_have(twice, x, fields):
    assert_array_equal(twice(Edited(x, **fields)), 2 * x)


def test_an_array_starts_at_its_byte_offset(twice, x):
    y = np.zeros_like(x)
    twice(Edited(x[:3], byte_offset=12), outputs=Edited(y[:3], byte_offset=8))
    assert y.ravel().tolist() == [0, 0, *range(6, 24, 2), 0]


@pytest.mark.parametrize(
    "fields, mention",
    [
        ({"major": 2}, "DLPack 2"),
        ({"lanes": 4}, "4 lanes"),
        ({"device_type": OPENCL}, "device type 4"),
        ({"shape": 0}, "impossible shape"),
        ({"ndim": -1}, "impossible shape"),
        ({"byte_offset": 2}, "aligned"),
        ({"data": 0, "byte_offset": 16}, "null"),
    ],
    ids=str,
)
def test_an_input_is_refused_for(twice, x, fields, mention):
    twice(x)
    with pytest.raises(tc.Error, match="'X'") as refusal:
        twice(Edited(x, **fields))
    assert mention in str(refusal.value)


@pytest.mark.parametrize("flags, mention", [(READ_ONLY, "read-only"), (IS_COPIED, "copy")])
def test_an_output_whose_owner_must_not_or_would_not_see_the_result_is_refused(twice, x, flags, mention):
    with pytest.raises(tc.Error, match=f"'Y'.*{mention}"):
        twice(x, outputs=Edited(np.zeros_like(x), flags=flags))


def test_what_is_no_capsule_is_refused(twice):
    with pytest.raises(tc.Error, match="'X'.*capsule"):
        twice(type("Liar", (), {"__dlpack__": lambda self, **keywords: 7})())
