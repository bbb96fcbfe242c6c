import os
import subprocess
import sys

import pytest


def test_a_mock_gpu_loses_no_kernel_that_is_queued_or_in_a_graph(root, module_driver, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{module_driver}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    done = subprocess.run([sys.executable, root / "test/mock_gpu/unloading.py"], capture_output=True, text=True)
    if "cannot find NVRTC" in done.stderr:
        pytest.skip("there is no NVRTC")
    assert done.returncode == 0, done.stderr
