"""What a server asks of a loaded model: threads, fork, no leaks, and errors when memory runs out."""

import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper

import tensorkiln as kiln
from benchmarks import graphs
from helpers.commands import COMMAND, compile_to, run_python
from helpers.onnx_models import assert_matches, floats, onnxruntime_session, parse
from tensorkiln import _runtime

# For the programs that run apart.
PRELUDE = """
    import ctypes, gc, resource, threading
    x = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    rows = np.arange(64)

    def status(field):
        return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0])

    def cap_memory(megabytes):
        resource.setrlimit(resource.RLIMIT_AS, (1024 * status("VmSize") + int(megabytes * 2**20), -1))

    def lift_cap():
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""
LEAK_CHECK = """
    class HeapFacts(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapFacts

    def holdings():
        gc.collect()
        heap = mallinfo().fields
        return {
            "descriptors": len(os.listdir("/proc/self/fd")),
            "threads": status("Threads"),
            "mappings": open("/proc/self/maps").read().count("\\n"),
            "mapped kB": status("VmSize"),
            "heap bytes": heap[4] + heap[7],
            "objects": sys.getallocatedblocks(),
        }

    def check_for_leaks(action, times):
        for _ in range(20):
            action()
        before = holdings()
        for _ in range(times):
            action()
        after = holdings()
        # Less than the smallest allocation, or the smallest mapping, for each of a thousand times.
        slack = {"mappings": 4, "mapped kB": 2048, "heap bytes": 16_000, "objects": 200}
        assert all(after[name] - before[name] <= slack.get(name, 0) for name in before), (before, after)
"""


def network():
    """It has tasks for several threads, weights prepared at load, blocks and a way to fail."""
    model = parse("""(float[n, 64] x, int64[m] rows) => (y) {
        wide = Cast<to = 1>(narrow)
        hidden = MatMul(x, wide)
        shares = Softmax(hidden)
        product = MatMul(shares, w)
        y = Gather(product, rows)
    }""")
    random = np.random.default_rng(0)
    model.graph.initializer.append(
        numpy_helper.from_array(floats(random, 64, 256).astype(np.float16), "narrow")
    )
    model.graph.initializer.append(numpy_helper.from_array(floats(random, 256, 8), "w"))
    return model


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("serving") / "model.so", network())


def test_many_threads_get_their_own_results_and_errors(artifact):
    model, session = kiln.load(artifact, threads=2), onnxruntime_session(network())

    def serve(seed):
        feed = {"x": floats(np.random.default_rng(seed), 20 + 7 * seed, 64), "rows": np.arange(20)}
        first = model.run(feed)
        assert_matches(first, session.run(None, feed))
        for _ in range(20):
            with pytest.raises(kiln.InputError, match="index out of range"):
                model(feed["x"], np.array([1000]))
            np.testing.assert_array_equal(model.run(feed), first)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(serve, range(16)))


def test_a_run_releases_the_gil(artifact):
    program = """
    model = kiln.load(sys.argv[1], threads=1)
    model(x, rows)
    # Python now never takes the GIL from a thread, so this one goes on only if a run gives it up.
    sys.setswitchinterval(1000)
    runs, seen = 0, None

    def serve():
        global runs
        while seen is None and runs < 100_000:
            model(x, rows)
            runs += 1

    thread = threading.Thread(target=serve)
    thread.start()
    seen = runs
    thread.join()
    assert seen < 100_000
    """
    run_python(PRELUDE + program, artifact)


def test_works_in_children_forked_while_it_runs(artifact):
    program = """
    model = kiln.load(sys.argv[1], threads=2)
    expected = model(x, rows)

    def serve():
        while True:
            model(x, rows)

    # These are still running when Python exits, which must be no crash either.
    for _ in range(2):
        threading.Thread(target=serve, daemon=True).start()
    for _ in range(10):
        if (child := os.fork()) == 0:
            results = model(x, rows), kiln.load(sys.argv[1], threads=2)(x, rows)
            os._exit(0 if (results == expected).all() and status("Threads") == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(PRELUDE + program, artifact)


def test_compiles_in_a_child_forked_after_a_compile(artifact):
    program = """
    expected = kiln.compile(sys.argv[1])(x, rows)
    if (child := os.fork()) == 0:
        os._exit(0 if (kiln.compile(sys.argv[1])(x, rows) == expected).all() else 1)
    assert os.waitpid(child, 0)[1] == 0
    """
    run_python(PRELUDE + program, artifact.with_suffix(".onnx"))


def test_compiling_leaves_signal_handlers_alone(artifact):
    program = """
    import signal
    def caught():
        return open("/proc/self/status").read().partition("SigCgt:")[2].split()[0]

    seen = []
    signal.signal(signal.SIGUSR1, lambda *_: seen.append("mine"))
    threading.Thread().start()  # The C library takes a signal with its first thread.
    before = caught()
    kiln.compile(sys.argv[1])(x, rows)
    signal.raise_signal(signal.SIGUSR1)
    assert caught() == before and seen == ["mine"]
    """
    run_python(PRELUDE + program, artifact.with_suffix(".onnx"))


@pytest.mark.long
def test_compiles_in_children_forked_during_a_compile(artifact):
    program = """
    import signal, time
    module = kiln.parse("module(%x: f32[4]) { %y = exp(%x)\\n return %y }")
    kiln.compile(module)

    def compile_forever():
        while True:
            kiln.compile(module)

    threading.Thread(target=compile_forever, daemon=True).start()
    for _ in range(100):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if (kiln.compile(module)([0, 0, 0, 0]) == 1).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(PRELUDE + program, artifact)


def test_outputs_that_are_kept_take_about_their_own_size():
    program = """
    model = kiln.compile(kiln.parse("module(%x: f32[163840]) { %y = exp(%x)\\n return %y }"))
    data = np.zeros(163840, np.float32)
    model(data)
    before = status("VmSize")
    kept = [model(data) for _ in range(100)]
    assert 1024 * (status("VmSize") - before) < 1.3 * 100 * data.nbytes
    """
    run_python(PRELUDE + program)


WIDE_MODEL = """
    del os.environ["KILN_POISON"]
    b = kiln.Builder()
    data = b.input("x", "float32", ("n", 64))
    up, down = (b.input(name, "float32", (64, 64)) for name in "ud")
    scores = (data @ up) @ kiln.ops.transpose(data)
    model = kiln.compile(b.finish([scores, (scores @ data) @ down]))
    data = np.ones((2000, 64), np.float32)
    model(data[:1], x, x)

    def megabytes_kept(sizes):
        before = status("RssAnon")
        for size in sizes:
            model(data[:size], x, x)
        return (status("RssAnon") - before) / 1024
"""


@pytest.mark.parametrize(
    "sizes", ["range(50, 2001, 50)", "range(2000, 0, -50)", "np.random.default_rng(0).permutation(41) * 50"]
)
def test_a_model_keeps_little_more_than_its_largest_run_needs(sizes):
    needed, kept = (
        float(run_python(f"{PRELUDE}{WIDE_MODEL}\n    print(megabytes_kept({each}))"))
        for each in ("[2000]", sizes)
    )
    assert needed > 15 and kept < 1.4 * needed + 4


def test_a_model_gives_back_what_one_large_run_took_and_outputs_that_come_back_late():
    program = """
    needed = megabytes_kept([2000])
    before = status("RssAnon")
    outputs = [model(data, x, x) for _ in range(6)]
    del outputs
    assert (status("RssAnon") - before) / 1024 < 0.4 * needed + 4
    assert megabytes_kept([10] * 300) < -0.8 * needed
    """
    run_python(PRELUDE + WIDE_MODEL + program)


def test_runs_of_one_size_take_no_new_memory():
    program = """
    def faults_of_runs(count):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(count):
            latest = model(data[:700], x, x)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    faults_of_runs(3)
    assert faults_of_runs(300) < 2 * faults_of_runs(3) + 100
    """
    run_python(PRELUDE + WIDE_MODEL + program)


def test_first_calls_from_many_threads_load_the_model_once(monkeypatch):
    model, load, loads = kiln.compile(network()), _runtime.Model, []

    def slow_load(*arguments):
        loads.append(arguments)
        time.sleep(0.1)
        return load(*arguments)

    monkeypatch.setattr(_runtime, "Model", slow_load)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model(np.zeros((1, 64), np.float32), [0]), range(4)))
    assert len(loads) == 1


@pytest.mark.parametrize("runs", [10_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_runs_leak_nothing(artifact, runs):
    program = """
    del os.environ["KILN_POISON"]
    model = kiln.load(sys.argv[1], threads=2)

    def hundred_runs():
        for size in range(100):
            model(x[: 1 + size % 5], rows[:1])
        try:
            model(x, rows + 1)
        except kiln.InputError:
            model(x, rows)

    check_for_leaks(hundred_runs, int(sys.argv[2]) // 100)
    """
    run_python(PRELUDE + LEAK_CHECK + program, artifact, runs)


def test_a_thousand_loads_leak_nothing(artifact):
    program = "\n    check_for_leaks(lambda: kiln.load(sys.argv[1], threads=2)(x[:4], rows[:1]), 1000)"
    run_python(PRELUDE + LEAK_CHECK + program, artifact)


def test_a_run_does_without_threads_that_cannot_be_started(artifact):
    """A stack that fits no address space fails as a container's limit on threads does."""
    program = """
    def set_stack_size(size):
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
        assert libc.pthread_setattr_default_np(attributes) == 0

    large, alone = np.tile(x, (20, 1)), status("Threads")
    expected = kiln.load(sys.argv[1], threads=1)(large, rows)
    for stack, threads, workers in (2**60, 7, 0), (2**23, 3, 2), (2**60, 7, 2), (2**23, 7, 6):
        set_stack_size(stack)
        assert (kiln.load(sys.argv[1], threads=threads)(large, rows) == expected).all()
        assert status("Threads") == alone + workers
    """
    run_python(PRELUDE + program, artifact)


def test_running_out_of_memory_in_a_load_or_a_run_is_an_error(artifact):
    program = """
    large = np.tile(x, (200, 1))
    expected = kiln.load(sys.argv[1], threads=1)(large, rows)
    outcomes = []
    for megabytes in [0, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 6, 8, 12, 16, 24, 32, 256]:
        stage = "load"
        cap_memory(megabytes)
        try:
            model = kiln.load(sys.argv[1], threads=3)
            stage = "run"
            result = model(large, rows)
            stage = "done"
        except kiln.Error as error:
            # The dynamic loader does not say why it cannot map the code.
            assert isinstance(error, kiln.DeviceError) or "cannot load the code" in str(error)
        lift_cap()
        outcomes.append(stage)
        if stage != "load":
            assert (model(large, rows) == expected).all() and (stage == "run" or (result == expected).all())
            del model
    assert set(outcomes) == {"load", "run", "done"}, outcomes
    """
    run_python(PRELUDE + program, artifact)


@pytest.mark.parametrize("step", [8, pytest.param(0.25, marks=pytest.mark.long)])
def test_running_out_of_memory_in_a_compile_is_an_error(artifact, step):
    program = """
    module = kiln.from_onnx(sys.argv[1])
    expected, = kiln.interpret(module, {"x": x, "rows": rows})
    for failures in range(1000):
        cap_memory(failures * float(sys.argv[2]))
        try:
            model = kiln.compile(module)
            break
        except kiln.DeviceError as error:
            assert "out of memory" in str(error)
        finally:
            lift_cap()
    assert failures > 0 and np.allclose(model(x, rows), expected, atol=1e-4)
    """
    run_python(PRELUDE + program, artifact.with_suffix(".onnx"), step)


@pytest.mark.parametrize("step", [16, pytest.param(1, marks=pytest.mark.long)])
def test_the_command_reports_running_out_of_memory(tmp_path, step):
    source, output = tmp_path / "model.onnx", tmp_path / "model.so"
    source.write_bytes(graphs.products(2000).SerializeToString())

    def attempt(megabytes, *arguments):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))

        return subprocess.run(
            [COMMAND, *arguments], capture_output=True, text=True, preexec_fn=cap, timeout=120
        )

    starts = next(
        megabytes for megabytes in range(32, 1024, 4) if attempt(megabytes, "--version").returncode == 0
    )
    for megabytes in range(starts, starts + 1024, step):
        result = attempt(megabytes, "compile", source, "-o", output)
        if result.returncode == 0:
            break
        assert result.returncode == 1 and "memory" in result.stderr, (megabytes, result.stderr)
        assert not output.exists()
    assert megabytes > starts and output.exists()
