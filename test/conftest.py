import re
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


def build_driver(root, folder, source):
    """Fills the folder with a libcuda.so.1 that is that file of mock_gpu, and refuses what it lacks."""
    names = set(re.findall(r'"(cu[A-Z]\w+)"', (root / "tc/cuda/driver.h").read_text()))
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 801; }}\n" for name in names))
    sources = root / "test/mock_gpu" / source, folder / "rest.c"
    subprocess.run(["cc", "-shared", "-fPIC", *sources, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture(scope="session")
def mock_driver(root, tmp_path_factory):
    return build_driver(root, tmp_path_factory.mktemp("driver"), "driver.c")


@pytest.fixture(scope="session")
def timing_driver(root, tmp_path_factory):
    return build_driver(root, tmp_path_factory.mktemp("driver"), "timing_driver.c")


@pytest.fixture(scope="session")
def module_driver(root, tmp_path_factory):
    return build_driver(root, tmp_path_factory.mktemp("driver"), "module_driver.c")
