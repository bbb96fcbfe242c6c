"""`tensorc export` for the CPU, built with the system's compiler alone. `test/python/test_exported_cuda.py` has the GPU."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

LOSS = """def loss(float(B,I) X, float(O,I) W, int32(B) Label, float scale, int32 shift) -> (Y, Total) {
  Y(b,o) +=! X(b,i) * W(o,i)
  Top(b) max=! scale * Y(b,o)
  Z(b) +=! exp(scale * Y(b,o) - Top(b))
  Total += log(Z(b)) + Top(b) - scale * Y(b, Label(b) + shift)
}"""
SHAPES = "X=40x70 W=33x70 Label=40 scale=1 shift=2"


@pytest.fixture
def export(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("apart.txt").write_text("outer_schedule_options { fusion_strategy: Min }")

    def run(source, line, status=0):
        Path("p.tc").write_text(source)
        command = [root / "build/bin/tensorc", "export", "p.tc", "--out=.", "--device=cpu", *line.split()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def shell(command):
    subprocess.run(command, shell=True, check=True)


def load(name, command):
    """The function, and a workspace that is full of NaNs."""
    Path("size.cc").write_text(
        f'#include "{name}.h"\nextern "C" size_t size() {{ return {name.upper()}_WORKSPACE_BYTES; }}\n'
    )
    shell(f"{command} -fPIC && cc -shared -fPIC {name}.o size.cc -o {name}.so -fopenmp -lm -Wl,--no-undefined")
    library = ctypes.CDLL(str(Path(f"{name}.so").resolve()))
    return library[f"{name}_run"], np.full(library.size(), 255, np.uint8)


def at(array):
    return ctypes.c_void_p(array.ctypes.data)


@pytest.mark.parametrize("flags, plain", [("", False), ("--options=apart.txt", False), ("--options=apart.txt", True)])
def test_a_def_of_several_kernels_gives_the_right_answer(export, flags, plain):
    command = export(LOSS, f"{SHAPES} {flags}").splitlines()[-1]
    assert "tc_loss_1" in Path("loss.c").read_text() or not flags
    run, workspace = load("loss", "cc -c loss.c" if plain else command)
    random = np.random.default_rng(0)
    x, w = random.normal(size=(40, 70)).astype("f"), random.normal(size=(33, 70)).astype("f")
    labels, y, total = random.integers(0, 31, 40, np.int32), np.empty((40, 33), "f"), np.array(5, "f")
    arguments = [at(x), at(w), at(labels), ctypes.c_float(0.25), at(y), at(total), at(workspace)]

    assert run(*arguments) == 0
    logits = x.astype("d") @ w.T / 4
    np.testing.assert_allclose(y, 4 * logits, atol=1e-4)
    np.testing.assert_allclose(total, 5 + (np.log(np.exp(logits).sum(1)) - logits[range(40), labels + 2]).sum(), 1e-5)

    assert run(None, *arguments[1:]) == run(at(x[:, 1:]), *arguments[1:]) == -1
    labels[7] = 31
    assert run(*arguments) > 0


@pytest.mark.parametrize("flags", ["", "--options=apart.txt"])
@pytest.mark.parametrize("steps", [4, 7])
def test_a_loop_is_exported(export, flags, steps):
    source = """def f(float(N) X, int32 steps) -> (U) {
      U(i) = X(i)  for t in 0:steps reversed { U(i) = U(i - 1) - U(i + 1) + t } }"""
    command = export(source, f"X=50 steps={steps} {flags}").splitlines()[-1]
    run, workspace = load("f", command)
    x, u = np.arange(50, dtype="f") ** 2, np.empty(50, "f")
    assert run(at(x), at(u), at(workspace)) == 0
    for t in reversed(range(steps)):
        x[1:-1] = x[:-2] - x[2:] + t
    assert (u == x).all()


def test_two_exports_of_one_def_share_a_program_whatever_its_names(export):
    source = "def exp2x(float(N) workspace, float(N) int32_t, float(N) NULL) -> (main) { main(n) = exp(workspace(n)) + int32_t(n) * NULL(n) }"
    for name, size in [("small", 3), ("large", 1000)]:
        command = export(source, f"workspace={size} int32_t={size} NULL={size} --name={name}").splitlines()[-1]
        run, workspace = load(name, command)
        x, y = np.linspace(0, 1, size, dtype="f"), np.empty(size, "f")
        assert run(at(x), at(x), at(x), at(y), at(workspace)) == 0
        np.testing.assert_allclose(y, np.exp(x) + x * x, 1e-6)
    Path("both.c").write_text(
        '#include "small.h"\n#include "large.h"\nint main(void) { return small_run == large_run; }\n'
    )
    shell("cc -Wall -Werror both.c small.o large.o -fopenmp -lm -o both && ./both")


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only", "-funsafe-math-optimizations"])
def test_flags_that_would_change_results_are_refused(export, flag):
    export(LOSS, SHAPES)
    done = subprocess.run(["cc", flag, "-fsyntax-only", "loss.c"], capture_output=True, text=True)
    assert done.returncode != 0 and "without -ffast-math" in done.stderr


@pytest.mark.parametrize("value, in_place", [("2 * X(n)", True), ("X(7 - n)", False)])
def test_an_output_that_overlaps_an_input_is_refused_unless_that_is_safe(export, value, in_place):
    command = export(f"def f(float(N) X) -> (Y) {{ Y(n) = {value} where n in 0:N }}", "X=8").splitlines()[-1]
    run, workspace = load("f", command)
    memory = np.ones(24, "f")
    results = [run(at(memory[8:]), at(memory[start:]), at(workspace)) for start in (0, 4, 8, 12, 16)]
    assert results == [0, -1, 0 if in_place else -1, -1, 0]


def test_tuned_options_are_taken(export, root):
    export(LOSS, SHAPES)
    shell(f"{root}/build/bin/tensorc tune p.tc {SHAPES} --device=cpu --candidates=3 > best.txt")
    assert "tuned options" in export(LOSS, SHAPES)
    tuned = Path("loss.c").read_text()
    export(LOSS, f"{SHAPES} --options=best.txt")
    assert Path("loss.c").read_text() == tuned


@pytest.mark.parametrize("name", ["../loss", "2x", "tc_loss"])
def test_a_name_that_c_cannot_have_is_refused(export, name):
    assert name in export(LOSS, f"{SHAPES} --name={name}", status=1)
    assert not list(Path().glob("*.h"))


def test_an_instance_of_a_generic_def_updates_its_inout(export):
    source = "def add<T>(inout T(S,D) Table, T(N,D) X, int32(N) Row) { Table(Row(n), d) -= X(n,d) }"
    command = export(source, "Table=5x4 X=3x4 Row=3 --types=T=double").splitlines()[-1]
    assert "(double* Table, const double* X" in Path("add.h").read_text()
    run, workspace = load("add", command)
    table, x, rows = np.ones((5, 4)), np.ones((3, 4)), np.int32([4, 1, 4])
    assert run(at(table), at(x), at(rows), at(workspace)) == 0
    assert table[:, 0].tolist() == [1, 0, 1, 1, -1]
    assert run(at(table), at(table), at(rows), at(workspace)) == -1


def test_one_function_takes_the_sizes_and_checks_them(export):
    printed = export(LOSS, f"{SHAPES} --dynamic=B:1:500,I:2:90:2,shift:-3:3 --options=apart.txt")
    header = Path("loss.h").read_text()
    assert "X: float(B, I), input" in header and "I is from 2 to 90, and a multiple of 2" in header
    shell(f"{printed.splitlines()[-1]} -fPIC -Wall -Werror && cc -shared loss.o -o loss.so -fopenmp -lm")
    library = ctypes.CDLL(str(Path("loss.so").resolve()))
    library.loss_workspace_bytes.restype = ctypes.c_size_t
    random = np.random.default_rng(0)

    def run(b, i, shift):
        x, w = random.standard_normal((b, i), "float32"), random.standard_normal((33, i), "float32")
        label, y, total = random.integers(3, 30, b, "int32"), np.zeros((b, 33), "float32"), np.zeros((), "float32")
        sizes = list(map(ctypes.c_int64, (b, i, shift)))
        workspace = np.full(library.loss_workspace_bytes(*sizes) + 16, 255, np.uint8)
        if failure := library.loss_run(
            at(x), at(w), at(label), ctypes.c_float(1), at(y), at(total), *sizes, at(workspace)
        ):
            return failure
        np.testing.assert_allclose(y, x @ w.T, atol=1e-4)
        np.testing.assert_allclose(total, (np.log(np.exp(y).sum(1)) - y[range(b), label + shift]).sum(), rtol=1e-4)
        assert (workspace[-16:] == 255).all()
        return 0

    assert [run(*sizes) for sizes in [(40, 70, 2), (1, 2, -3), (500, 90, 3), (77, 14, 0)]] == [0] * 4
    assert [run(*sizes) for sizes in [(501, 70, 2), (0, 70, 2), (40, 71, 2), (40, 70, 4)]] == [-1] * 4


@pytest.mark.parametrize(
    "flag, words",
    [("N", "'N' stays fixed, since an index is multiplied"), ("M:5:9", "'M' is 4, which --dynamic does not admit")],
)
def test_a_size_that_the_function_could_not_take_is_refused(export, flag, words):
    source = "def flat(float(M,N) X) -> (Y) { Y(m * N + n) = X(m,n) }"
    assert words in export(source, f"X=4x3 --dynamic={flag}", status=1)
