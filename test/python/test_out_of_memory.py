"""Too little memory is an error that names the tensor, and after which calls work as before."""

import subprocess

import numpy as np
import pytest
import tensor_comprehensions as tc
from tensor_comprehensions._native import tensorc_path

# N * N floats are more than any address space holds.
VAST = 2**24
UNFUSED = tc.MappingOptions().scheduleFusionStrategy("Min")
SOURCE = """
def outer(float(N) X) -> (Y) { Y(i,j) = X(i) * X(j) }
def through(float(N) X) -> (Y) { T(i,j) = X(i) * X(j)  Y(i) +=! T(i,j) }
"""
each_def = pytest.mark.parametrize(("name", "tensor"), [("outer", "'Y'"), ("through", "the temporary 'T'")])


def torch_with_gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch


@pytest.fixture(params=["numpy", "torch", "torch on a GPU", "cupy"])
def ones(request):
    if request.param == "torch on a GPU":
        torch = torch_with_gpu()
        return lambda size: torch.ones(size, device="cuda")
    framework = pytest.importorskip(request.param)
    if request.param == "cupy" and not framework.cuda.is_available():
        pytest.skip("there is no GPU")
    return lambda size: framework.ones(size, dtype=framework.float32)


@each_def
def test_a_framework_without_enough_memory_stays_usable(ones, name, tensor):
    function = getattr(tc.define(SOURCE, lambda *_: UNFUSED), name)
    for _ in range(2):
        with pytest.raises(tc.Error, match=f"{tensor}.* does not fit in memory"):
            function(ones(VAST))
        assert function(ones(5)).sum() == 25


@each_def
def test_a_call_that_found_a_gpu_full_works_once_there_is_room(name, tensor):
    torch, size = torch_with_gpu(), 2**14
    function, x = getattr(tc.define(SOURCE, lambda *_: UNFUSED), name), torch.ones(size, device="cuda")
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2 * size * size, dtype=torch.uint8, device="cuda")
    try:
        with pytest.raises(tc.Error, match=f"{tensor}.* does not fit in memory"):
            function(x)
    finally:
        del ballast
        torch.cuda.empty_cache()
    assert function(x).double().sum() == size * size


@each_def
@pytest.mark.parametrize("device", ["cpu", "emulator", "cuda"])
def test_the_command_names_the_tensor_and_writes_nothing(tmp_path, device, name, tensor):
    if device == "cuda":
        torch_with_gpu()
    (tmp_path / "p.tc").write_text(SOURCE)
    (tmp_path / "options").write_text(str(UNFUSED))
    np.save(tmp_path / "x.npy", np.ones(VAST, "f"))
    words = f"run p.tc X=x.npy --entry={name} --options=options --device={device} --out=out".split()
    done = subprocess.run([tensorc_path(), *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and tensor in done.stderr and "does not fit in memory" in done.stderr
    assert not (tmp_path / "out").exists()
    (tmp_path / "x.npy").unlink()
