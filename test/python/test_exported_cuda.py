"""Exported CUDA, built by nvcc alone. With nvcc it is compiled, and on an sm_90 GPU also run."""

import ctypes
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensor_comprehensions._native import tensorc_path

NVCC = shutil.which("nvcc") or shutil.which("nvcc", path=os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin")
pytestmark = pytest.mark.skipif(not NVCC, reason="no nvcc")

SOURCE = """
def softmax(float(M,N) X, float scale) -> (Y) {
  Top(m) max=! scale * X(m,n)
  E(m,n) = exp(scale * X(m,n) - Top(m))
  Z(m) +=! E(m,n)
  Y(m,n) = E(m,n) / Z(m)
}
def products(bfloat16(M,K) A, bfloat16(N,K) B, bfloat16(P,N) C) -> (Y) {
  T(m,n) +=! float(A(m,k)) * float(B(n,k))
  R(m,n) = bfloat16(T(m,n))
  Y(m,p) +=! float(R(m,n)) * float(C(p,n))
}
def attention(bfloat16(H,S,D) Q, bfloat16(H,S,D) K, bfloat16(H,S,D) V) -> (O) {
  Dot(h,i,j) +=! float(Q(h,i,d)) * float(K(h,j,d))
  Score(h,i,j) = j <= i ? Dot(h,i,j) / 8 : -inf
  Top(h,i) max=! Score(h,i,j)
  E(h,i,j) = exp(Score(h,i,j) - Top(h,i))
  Z(h,i) +=! E(h,i,j)
  Mix(h,i,d) +=! float(bfloat16(E(h,i,j))) * float(V(h,j,d))
  O(h,i,d) = Mix(h,i,d) / Z(h,i)
}
def heat(float(M,N) Start) -> (U) {
  U(i,j) = Start(i,j)
  for t in 0:37 { U(i,j) = 0.25 * (U(i - 1,j) + U(i + 1,j) + U(i,j - 1) + U(i,j + 1)) }
}
# These names are macros of headers that nvcc includes unasked.
def lookup(float(V,D) M_E, int32(B) L_tmpnam) -> (M_PIf) { M_PIf(b,d) = M_E(L_tmpnam(b), d) }
"""
# For each name: the arguments, the options, and what the file has to exercise.
CASES = {
    "softmax": ("--entry=softmax X=512x1000 scale=1", "", ["cudaLaunchKernel"]),
    "long_softmax": ("--entry=softmax X=4x1000000 scale=1", "", ["cudaLaunchCooperativeKernel"]),
    "products": (
        "--entry=products A=1024x512 B=1024x512 C=512x1024",
        "mapper: contraction tile_operation: wgmma cluster_size: 2",
        ["wgmma.mma_async", "tc_encode(", "__cluster_dims__", "tc_kernel1::"],
    ),
    "attention": ("--entry=attention Q=16x1024x64 K=16x1024x64 V=16x1024x64", "", ["wgmma.mma_async", "tc_encode("]),
    "any_attention": (
        "--entry=attention Q=16x1024x64 K=16x1024x64 V=16x1024x64 --dynamic=S:1:4096",
        "",
        ["wgmma.mma_async", "tc_encode(", "tc_evaluate("],
    ),
    "heat": ("--entry=heat Start=1000x1500", "", ["tc_kernel1::"]),
    "lookup": ("--entry=lookup M_E=10x64 L_tmpnam=32", "", ["&status"]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has an object file for each case, and all.so with all of them."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "p.tc").write_text(SOURCE)

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def build(name):
        arguments, options, _ = CASES[name]
        (folder / f"{name}.txt").write_text(options)
        flags = [f"--name={name}", f"--options={name}.txt", "--target=sm_90", "--out=."]
        command = run(tensorc_path(), "export", "p.tc", *arguments.split(), *flags).splitlines()[-1]
        run(NVCC, *command.split()[1:], "-Xcompiler=-fPIC")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(build, CASES))
    run(NVCC, "-shared", "-arch=sm_90", "--no-device-link", "-o", "all.so", *(f"{name}.o" for name in CASES))
    return folder


@pytest.mark.parametrize("name", CASES)
def test_it_builds_without_a_warning(folder, name):
    text = (folder / f"{name}.cu").read_text()
    assert [feature for feature in CASES[name][2] if feature not in text] == []
    assert ctypes.CDLL(str(folder / "all.so"))[f"{name}_run"]


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("no sm_90 GPU")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def call(torch, folder):
    """Gives the output and the status, having checked that a captured call gives the same."""

    def run(name, inputs, shape, *sizes):
        library, sizes = ctypes.CDLL(str(folder / "all.so")), list(map(ctypes.c_int64, sizes))
        function = library[f"{name}_run"]
        if sizes:
            size = library[f"{name}_workspace_bytes"](*sizes)
        else:
            size = int(re.search(r"_WORKSPACE_BYTES \D+(\d+)", (folder / f"{name}.h").read_text())[1])
        output, status = torch.empty(shape, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
        workspace = torch.full([size], 255, dtype=torch.uint8, device="cuda")
        values = [*inputs, output, workspace, status]
        arguments = [ctypes.c_float(x) if isinstance(x, float) else ctypes.c_void_p(x.data_ptr()) for x in values]
        arguments[-2:-2] = sizes

        def launch():
            output.fill_(-7)
            assert function(*arguments, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)) == 0

        launch()
        first, graph = output.clone(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            launch()
        graph.replay()
        torch.testing.assert_close(first, output, rtol=0, atol=0, equal_nan=True)
        return first.double(), status.item()

    return run


@pytest.mark.parametrize("name, shape", [("softmax", (512, 1000)), ("long_softmax", (4, 1_000_000))])
def test_softmax_is_right(torch, call, name, shape):
    x = torch.randn(shape, device="cuda")
    torch.testing.assert_close(call(name, [x, 0.5], shape)[0], (0.5 * x.double()).softmax(1), rtol=1e-4, atol=0)


def test_products_by_warpgroups_are_exact_on_small_integers(torch, call):
    a, b, c = (
        torch.randint(-1, 2, shape, device="cuda").bfloat16() for shape in [(1024, 512), (1024, 512), (512, 1024)]
    )
    expected = (a.double() @ b.double().T).bfloat16().double() @ c.double().T
    assert torch.equal(call("products", [a, b, c], (1024, 512))[0], expected)


@pytest.mark.parametrize("name, length", [("attention", 1024), ("any_attention", 77), ("any_attention", 2001)])
def test_attention_is_right(torch, call, name, length):
    q, k, v = (torch.randn(16, length, 64, device="cuda").bfloat16() for _ in range(3))
    hidden = torch.ones(length, length, dtype=torch.bool, device="cuda").triu(1)
    expected = (q.double() @ k.double().mT / 8).masked_fill(hidden, -torch.inf).softmax(-1) @ v.double()
    sizes = [length] if name == "any_attention" else []
    torch.testing.assert_close(call(name, [q, k, v], q.shape, *sizes)[0], expected, rtol=0, atol=2e-2)


def test_a_loop_of_the_host_is_right(torch, call):
    start = torch.randn(1000, 1500, device="cuda")
    u = start.double()
    for _ in range(37):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    torch.testing.assert_close(call("heat", [start], start.shape)[0], u, rtol=0, atol=1e-5)


def test_a_subscript_out_of_bounds_sets_the_status(torch, call):
    table, index = torch.randn(10, 64, device="cuda"), torch.randint(10, [32], dtype=torch.int32, device="cuda")
    output, status = call("lookup", [table, index], (32, 64))
    assert status == 0 and torch.equal(output, table[index].double())
    index[5] = 10
    output, status = call("lookup", [table, index], (32, 64))
    assert status != 0 and output.isnan().any(1).tolist() == [row == 5 for row in range(32)]
