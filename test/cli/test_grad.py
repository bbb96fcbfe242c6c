import subprocess

import numpy as np
import pytest

SOURCE = "def f(float(N) X, float(N) W) -> (Y, Z) { S +=! X(i)  Y(i) = W(i) / S  Z(i) = X(i) }"


@pytest.mark.parametrize(
    "flags, status, words",
    [
        ("", 0, "float(N) W, float(N) dY, float(N) dZ) -> (float(N) dX, float(N) dW) {"),
        ("--wrt=W,X --of=Y", 0, "float(N) W, float(N) dY) -> (float(N) dW, float(N) dX) {"),
        ("--save", 0, "def f_forward(float(N) X, float(N) W) -> (Y, Z, S) {"),
        ("--wrt=X,", 1, "no input ''"),
        ("--entry=g", 1, "no def 'g'"),
        ("X=4", 2, "needs no shapes"),
        ("--device=cpu", 2, "unknown flag"),
    ],
)
def test_grad_prints_what_is_asked_for(root, tmp_path, flags, status, words):
    (tmp_path / "p.tc").write_text(SOURCE)
    command = [root / "build/bin/tensorc", "grad", tmp_path / "p.tc", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status and words in (done.stderr if status else done.stdout)


@pytest.mark.parametrize("value", ["fmax(t, 0)", "fmin(t, 9)", "copysign(t, 1)"])
def test_a_gradient_does_not_depend_on_two_statements_rounding_alike(root, tmp_path, value):
    """The backward statement has more points for each divisor, and so multiplies with its reciprocal."""

    def tensorc(line):
        return subprocess.run(
            [root / "build/bin/tensorc", *line.split()], cwd=tmp_path, check=True, capture_output=True
        ).stdout

    x, s = np.random.default_rng(0).uniform(1, 2, (2, 64, 8)).astype("f")
    for name, array in {"x": x, "s": s[:, 0], "ones": np.ones(64, "f")}.items():
        np.save(tmp_path / name, array)
    (tmp_path / "p.tc").write_text(
        f"def f(float(M,N) X, float(M) S) -> (Y) {{ Y(i) = {value} where t = X(i,0) / S(i) }}"
    )
    (tmp_path / "b.tc").write_bytes(tensorc("grad p.tc --wrt=X"))
    tensorc("run b.tc X=x.npy S=s.npy dY=ones.npy --device=emulator --out=.")
    np.testing.assert_allclose(np.load(tmp_path / "dX.npy")[:, 0], 1 / s[:, 0], rtol=1e-6)
