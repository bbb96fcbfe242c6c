"""The package is a good guest in the process that imports it."""

import atexit
import ctypes
import os
import queue
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensor_comprehensions as tc

torch = pytest.importorskip("torch")

MATMUL = "def matmul(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }"
SLOW = "def slow(float(N) X) -> (Y) { Y(i) +=! sin(X(i) * X(j) + X(k)) }"
ONE_SUM = "def slow(float(N) X) -> (Y) { Y +=! sin(X(i) * X(j) + X(k)) }"
ONE_LOOP = "def slow(float(N) X) -> (Y) { Y max=! sin(cos(tan(X(0) * float(i)))) where i in 0:2000000000 }"
LONG_RECURRENCE = """def slow(float(N) X) -> (Y) {
  Y = X(0)  for s in 0:2000000000 { for t in 0:1000 { Y = sin(Y) + X(t) } } }"""
LONG_STENCIL = "def slow(float(N) X) -> (Y) { Y(i) = X(i)  for t in 0:2000000000 { Y(i) = Y(i - 1) - Y(i + 1) } }"

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def stuck_compiler(folder, preparation=""):
    """It notes its process id beside itself."""
    script = folder / "stuck-cc"
    script.write_text(f'#!/bin/sh\n{preparation}\necho $$ >"$0.pid"\nwhile kill -0 $PPID; do sleep 0.2; done\n')
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("activity", ["calls", "a long call", "compilations", "a factory", "gradients", "a search"])
def test_python_exits_cleanly_while_daemon_threads_are_in_a_def(run_child, tmp_path, activity):
    def leave_threads_running(activity):
        matmul, a, x = tc.define(MATMUL).matmul, np.ones((64, 64), "float32"), np.ones(20_000, "float32")
        matmul(a, a)
        slow = tc.compile(SLOW, "slow", None, x)
        step = {
            "calls": lambda count: matmul(a, a),
            "a long call": lambda count: slow(x),
            "compilations": lambda count: matmul(a[: count % 64 + 1], a[:, : count // 64 + 1]),
            "a factory": lambda count: tc.define(MATMUL, lambda *_: time.sleep(0.001) or "naive").matmul(a, a),
            "gradients": lambda count: tc.gradient(MATMUL, "matmul"),
            "a search": lambda count: tc.autotune(MATMUL, "matmul", a, a, tuner_config=tc.TunerConfig().seconds(600)),
        }[activity]
        for _ in range(2):
            threading.Thread(target=lambda: [step(count) for count in range(10**9)], daemon=True).start()
        time.sleep(1.5 if activity == "a search" else 0.2)

    for _ in range(3):
        done = run_child(leave_threads_running, activity, timeout=25)
        assert done.returncode == 0, done.stderr
    assert not list(tmp_path.glob("tc-*"))


def test_the_exit_ends_the_compiler_of_a_daemon_thread(run_child, tmp_path):
    def leave_compiling():
        a = np.ones((2, 2), "float32")
        threading.Thread(target=tc.define(MATMUL).matmul, args=(a, a), daemon=True).start()
        while not os.path.exists("stuck-cc.pid"):
            time.sleep(0.05)

    assert run_child(leave_compiling, env={"CC": stuck_compiler(tmp_path)}, timeout=20).returncode == 0
    assert not list(tmp_path.glob("tc-*"))


def test_a_handler_of_atexit_can_still_give_work_to_a_daemon_thread(run_child):
    def work_at_exit():
        jobs = queue.Queue()
        atexit.register(lambda: (jobs.put(np.ones((2, 2), "float32")), jobs.join()))
        import tensor_comprehensions

        def work():
            a = jobs.get()
            print(tensor_comprehensions.define(MATMUL).matmul(a, a).sum())
            jobs.task_done()

        threading.Thread(target=work, daemon=True).start()

    assert run_child(work_at_exit, timeout=60).stdout == "None\n8.0\n"


def seconds_until_ctrl_c_is_raised(source, size, options, device, action):
    """Presses it once, as a terminal does: for the whole process group. Afterwards the process must be usable."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    x, pressed = np.ones(size, "float32"), []
    slow = tc.compile(source, "slow", options, x, device=device) if action == "run" else tc.define(source).slow
    threading.Timer(1, lambda: (pressed.append(time.monotonic()), os.killpg(0, signal.SIGINT))).start()
    try:
        tc.autotune(source, "slow", x) if action == "tune" else slow(x)
    except KeyboardInterrupt:
        seconds = time.monotonic() - pressed[0]
    os.environ["CC"] = "cc"
    a = np.ones((256, 256), "float32")
    assert (tc.define(MATMUL).matmul(a, a) == 256).all()
    return seconds


@pytest.mark.parametrize(
    "source, options, device, threads",
    [
        (SLOW, None, None, 1),
        (SLOW, None, None, 4),
        (SLOW, "naive", None, 2),
        (ONE_SUM, None, None, 2),
        (ONE_LOOP, None, None, 2),
        (LONG_RECURRENCE, None, None, 2),
        (LONG_STENCIL, None, None, 2),
        (SLOW, None, "emulator", 1),
    ],
    ids=["one thread", "four threads", "naive", "one sum", "one loop", "a recurrence", "a stencil", "emulator"],
)
def test_ctrl_c_ends_a_running_kernel(in_child, source, options, device, threads):
    env = {"OMP_NUM_THREADS": threads}
    assert in_child(seconds_until_ctrl_c_is_raised, source, 20_000, options, device, "run", env=env, timeout=60) < 3


@pytest.mark.parametrize("preparation", ["", "trap '' TERM", "exec >&- 2>&-", "yes >&2 &"])
def test_ctrl_c_ends_the_c_compiler(in_child, tmp_path, preparation):
    env = {"CC": stuck_compiler(tmp_path, preparation)}
    assert in_child(seconds_until_ctrl_c_is_raised, SLOW, 5, None, None, "call", env=env, timeout=60) < 3
    assert not Path("/proc", (tmp_path / "stuck-cc.pid").read_text().strip()).exists()
    assert not list(tmp_path.glob("tc-*"))


@pytest.mark.parametrize("stuck", ["compiler", "kernel"])
def test_ctrl_c_ends_a_search_that_has_no_result_yet(in_child, tmp_path, stuck):
    env = {"CC": stuck_compiler(tmp_path)} if stuck == "compiler" else {}
    assert in_child(seconds_until_ctrl_c_is_raised, SLOW, 20_000, None, None, "tune", env=env, timeout=60) < 10


def test_a_handler_that_does_not_raise_leaves_the_result_whole_and_may_call_a_def(in_child):
    def results_under_alarms():
        matmul, handled, is_right = tc.define(MATMUL).matmul, [], True
        a, b = np.ones((3000, 3000), "float32"), np.full((300, 300), 2, "float32")
        matmul(a, a), matmul(b, b)

        def handle(number, frame):
            # The output is complete unless the handler runs within the call.
            handled.append(not c.all())
            assert (matmul(b, b) == 1200).all()
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, handle)
        c = np.zeros_like(a)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        for _ in range(3):
            c.fill(0)
            is_right &= bool((matmul(a, a, outputs=c) == 3000).all())
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        return is_right, any(handled)

    assert in_child(results_under_alarms, env={"OMP_NUM_THREADS": 2}) == (True, True)


@pytest.mark.parametrize("size", [50_000_017, 1 << 26])
def test_a_loop_that_polls_misses_no_iteration(size):
    source = f"def f(int64(1) X) -> (Y) {{ Y +=! (X(0) + i) % 1000 where i in 0:{size} }}"
    executor = tc.compile(source, "f", tc.MappingOptions().mapToBlocks(1), np.zeros(1, "int64"))
    assert "tc_poll()" in executor.sources[0]
    assert executor(np.zeros(1, "int64")) == size // 1000 * sum(range(1000)) + sum(range(size % 1000))


@needs_two_cores
def test_a_forked_child_may_be_the_first_to_import_the_package(in_child):
    def status_of_fork():
        torch.ones(1 << 22).exp()  # starts OpenMP's threads, which a fork leaves behind
        if (pid := os.fork()) == 0:
            import tensor_comprehensions

            a = np.ones((256, 256), "float32")
            matmul = tensor_comprehensions.compile(MATMUL, "matmul", None, a, a)
            signal.alarm(10)
            os._exit(0 if (matmul(a, a) == 256).all() else 1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return "hung" if status == -signal.SIGALRM else status

    assert in_child(status_of_fork, env={"OMP_NUM_THREADS": 2}) == 0


@needs_two_cores
def test_omp_proc_bind_does_not_cost_a_kernel_its_threads(in_child, tmp_path):
    def threads_after_a_call():
        ctypes.CDLL("libgomp.so.1")  # as torch does; under OMP_PROC_BIND it pins this thread to one core
        import tensor_comprehensions

        a = np.ones((512, 512), "float32")
        tensor_comprehensions.define(MATMUL).matmul(a, a)
        return len(os.listdir("/proc/self/task"))

    def threads(bind):
        env = {"OMP_PROC_BIND": bind, "OMP_NUM_THREADS": None, "OPENBLAS_NUM_THREADS": 1}
        return in_child(threads_after_a_call, env={**env, "TC_CACHE_DIR": tmp_path / bind})

    assert threads("true") == threads("false")


@needs_two_cores
def test_omp_proc_bind_binds_the_caller_but_not_the_compiler(in_child, tmp_path):
    def cores_after_compiling():
        ctypes.CDLL("libgomp.so.1")
        import tensor_comprehensions

        a = np.ones((2, 2), "float32")
        tensor_comprehensions.define(MATMUL).matmul(a, a)
        return len(os.sched_getaffinity(0))

    script = tmp_path / "counting-cc"
    script.write_text('#!/bin/sh\ngrep Cpus_allowed: /proc/self/status >"$0.cores"\nexec cc "$@"\n')
    script.chmod(0o755)
    assert in_child(cores_after_compiling, env={"OMP_PROC_BIND": "true", "CC": script}) == 1
    assert (tmp_path / "counting-cc.cores").read_text() in Path("/proc/self/status").read_text()


@needs_two_cores
def test_set_num_threads_holds_in_a_new_thread(in_child):
    def threads_started_by_a_call():
        torch.set_num_threads(1)
        a, started = torch.ones(512, 512), []
        matmul = tc.compile(MATMUL, "matmul", None, a, a)

        def work():
            before = len(os.listdir("/proc/self/task"))
            matmul(a, a)
            started.append(len(os.listdir("/proc/self/task")) - before)

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return started

    assert in_child(threads_started_by_a_call, env={"OMP_NUM_THREADS": None}) == [0]


@pytest.mark.parametrize("held", [False, True], ids=["functions", "executors"])
def test_many_defs_of_many_kernels_stay_within_the_mappings_that_linux_allows(in_child, held):
    """Functions that hit in the cache stand in for shapes, which would each need a compilation."""

    def mappings_after_many_calls(held):
        steps = " ".join(f"T{k + 1}(i,j) +=! T{k}(k,i) * T{k}(j,k)" for k in range(8))
        source, x = f"def power(float(N,N) T0) -> (T8) {{ {steps} }}", np.eye(128, dtype="float32")
        functions, most = [tc.define(source).power for _ in range(900 if held else 2100)], 0
        for count, power in enumerate(functions):
            functions[count] = power.executor(x) if held else power
            assert (functions[count](x) == x).all()
            if count % 200 == 0:
                with open("/proc/self/maps") as maps:
                    most = max(most, len(maps.readlines()))
        assert all((power(x) == x).all() for power in functions[::100])
        return most

    assert in_child(mappings_after_many_calls, held, env={"OMP_NUM_THREADS": 1}, timeout=300) < 65_530 // 2


@pytest.mark.parametrize("first", ["package", "library"])
def test_the_cpp_library_loads_beside_the_python_package(in_child, root, first):
    """Any extension module that links the library brings this about."""

    library = root / "build/lib/libtensor_comprehensions.so"
    if not library.exists():
        pytest.skip("this is not a checkout")

    def load_both(library, first):
        if first == "library":
            ctypes.CDLL(library)
        import tensor_comprehensions

        ctypes.CDLL(library)
        a = np.ones((2, 2), "float32")
        return tensor_comprehensions.define(MATMUL).matmul(a, a).tolist()

    assert in_child(load_both, str(library), first) == [[2, 2], [2, 2]]
