import subprocess
import sys

import pytest

SOME = "workloads/(mlp1|two_lookups)$|training/softmax|conformance/paper/matmul$"


@pytest.fixture
def tensorc(root):
    return root / "build/bin/tensorc"


@pytest.fixture
def compare(root, tmp_path):
    def run(*words, only=SOME):
        command = [sys.executable, root / "tools/compare_kernels.py", *words, f"--only={only}", "--store=store"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def script(folder, text):
    (folder / "other").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "other").chmod(0o755)
    return "other"


def test_a_compiler_is_the_same_as_itself_and_is_asked_only_once(compare, tensorc, tmp_path):
    other = script(tmp_path, f'echo >>{tmp_path}/calls; exec {tensorc} "$@"')
    done = compare(tensorc, other, "--targets=cpu,mma")
    assert (done.returncode, done.stdout) == (0, "8 same, 0 differ, 0 failed\n")
    (tmp_path / "calls").unlink()
    listing = compare(other, "--targets=mma").stdout
    assert "kernel tc_f_backward_0: grid" in listing and listing.endswith("4 printed, 0 failed\n")
    assert not (tmp_path / "calls").exists()


@pytest.mark.parametrize(("old", "new"), [("threadIdx.x", "threadIdx.y"), (": grid ", ": grid 1")])
def test_a_change_of_source_or_of_geometry_is_shown(compare, tensorc, tmp_path, old, new):
    other = script(tmp_path, f'{tensorc} "$@" | sed "s/{old}/{new}/"')
    done = compare(tensorc, other, "--targets=sm_90", only="two_lookups$")
    assert done.returncode == 1 and "DIFFERS workloads/two_lookups for sm_90" in done.stdout
    assert any(line.startswith("+") and new in line for line in done.stdout.splitlines())


def test_failing_alike_or_comparing_nothing_is_no_success(compare, tensorc, tmp_path):
    other = script(tmp_path, "echo broken >&2; exit 1")
    done = compare(other, other, "--targets=cpu")
    assert done.returncode == 1 and "broken" in done.stdout and done.stdout.endswith("4 failed\n")
    assert compare(tensorc, tensorc, only="no such name").returncode == 2
    assert "neither a file nor a commit" in compare("no-such-commit").stderr
