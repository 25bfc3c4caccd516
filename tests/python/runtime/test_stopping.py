"""Any run can be stopped: by Ctrl-C in Python and in the command, and by a cancellation in C."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.commands import COMMAND, PYTHON_ENVIRONMENT, python_command, run_python
from helpers.paths import BUILD, ROOT

# Each takes hours when n is LARGE, and gives 1 when it is 1.
LARGE = 2**40


def counting_loop():
    b = kiln.Builder()
    return b.finish(b.for_loop(b.input("n", "int64", ()), lambda i, total: total + 1, 0))


def loop_without_launches():
    return kiln.parse("""module(%n: i64[]) {
        read_sizes(%n) defines(count)
        %a, %b = loop(%n, i64[]{1}) defines(i < count) block(%first, %second) { yield %second, %first }
        return %a
    }""")


def branching_recursion():
    b = kiln.Builder()
    ones = b.declare("ones", kiln.Type("int64", ()), returns=kiln.Type("int64", ()))

    @ones.define
    def _(n):
        return b.if_else(n > 1, lambda: ones(n // 2) * ones(n // 2), lambda: n)

    return b.finish(ones(b.input("n", "int64", ())))


ENDLESS = [counting_loop, loop_without_launches, branching_recursion]
INTERRUPT = """
    import signal, time

    def seconds_to_stop(run):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        start = time.thread_time()
        try:
            run()
        except KeyboardInterrupt:
            return time.thread_time() - start
        sys.exit("the run ended")
"""


@pytest.mark.parametrize("make", ENDLESS)
@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_ctrl_c_stops_a_run_and_the_model_stays_usable(tmp_path, make, target):
    kiln.compile(make(), target=target).save(tmp_path / "model.so")
    program = f"""
    model = kiln.load(sys.argv[1])
    assert model(1) == 1
    assert seconds_to_stop(lambda: model({LARGE})) < 2
    assert model(1) == 1
    """
    run_python(INTERRUPT + program, tmp_path / "model.so")


@pytest.mark.parametrize(
    ("rows", "products"), [(1200, 300), (12_000, 1)], ids=["many launches", "one launch"]
)
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_model_without_loops(tmp_path, rows, products, threads):
    b = kiln.Builder()
    x = b.input("x", "float32", ("n", "n"))
    y = x
    for _ in range(products):
        y = y @ x
    kiln.compile(b.finish(y)).save(tmp_path / "model.so")
    program = f"""
    del os.environ["KILN_POISON"]
    model = kiln.load(sys.argv[1], threads={threads})
    assert seconds_to_stop(lambda: model(np.zeros(({rows}, {rows}), np.float32))) < 2
    assert (model(np.eye(3, dtype=np.float32)) == np.eye(3)).all()
    """
    run_python(INTERRUPT + program, tmp_path / "model.so")


def test_a_long_launch_in_pieces_gives_the_right_result():
    b = kiln.Builder()
    model = kiln.compile(
        b.finish(b.input("x", "float32", ("n", 1500)) @ b.input("w", "float32", (1500, 1501)))
    )
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(4001, 1500), (1500, 1501)])
    assert np.array_equal(model(x, w), x @ w)


def test_a_signal_handler_that_does_not_raise_lets_the_run_go_on(tmp_path):
    kiln.compile(counting_loop()).save(tmp_path / "model.so")
    program = """
    import signal
    model, during = kiln.load(sys.argv[1]), []
    signal.signal(signal.SIGALRM, lambda *_: during.append(model(2)))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    trips = 100_000
    while len(during) < 8:
        during.clear()
        assert model(trips := 4 * trips) == trips
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert all(result == 2 for result in during)
    """
    run_python(program, tmp_path / "model.so")


@pytest.mark.parametrize(
    "command", [[COMMAND], python_command("from tensorkiln._command import main; main()")]
)
def test_ctrl_c_stops_the_command(tmp_path, command):
    kiln.compile(counting_loop()).save(tmp_path / "model.so")
    np.save(tmp_path / "n.npy", np.int64(LARGE))
    with subprocess.Popen(
        [*command, "run", "model.so", "-i", "n.npy"],
        cwd=tmp_path,
        env=PYTHON_ENVIRONMENT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            while child.poll() is None and "memfd:kiln" not in Path(f"/proc/{child.pid}/maps").read_text():
                time.sleep(0.02)
            child.send_signal(signal.SIGINT)
            assert child.wait(10) == -signal.SIGINT
        finally:
            child.kill()


CALLER = r"""
#include <assert.h>
#include <kiln/runtime.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static kiln_model* model;
static kiln_cancellation* stop;

static kiln_status run(int64_t n, const kiln_cancellation* cancellation) {
  DLTensor input = {.data = &n, .device = {kDLCPU, 0}, .dtype = {kDLInt, 64, 1}};
  DLManagedTensor* output;
  kiln_status status = kiln_model_run_cancellable(model, &input, 1, &output, 1, cancellation);
  assert(status == KILN_OK ? *(int64_t*)output->dl_tensor.data == n : output == NULL);
  if (output) output->deleter(output);
  return status;
}

static void onAlarm(int number) { kiln_cancellation_request(stop); }

static void* runForEver(void* unused) {
  assert(run(INT64_C(1) << 40, stop) == KILN_CANCELLED);
  assert(strstr(kiln_last_error(), "cancelled"));
  return NULL;
}

int main(int count, char** words) {
  assert(kiln_model_load_with_flags(words[1], 2, 0, 64, &model) == KILN_INPUT_ERROR);
  assert(kiln_model_load_with_flags(words[1], 2, 0, KILN_LOAD_SHARE_WEIGHTS, &model) == KILN_OK);
  assert(kiln_cancellation_create(&stop) == KILN_OK);

  pthread_t threads[2];
  for (int i = 0; i < 2; ++i) pthread_create(&threads[i], NULL, runForEver, NULL);
  usleep(100000);
  kiln_cancellation_request(stop);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  assert(run(3, stop) == KILN_CANCELLED && run(3, NULL) == KILN_OK);

  kiln_cancellation_reset(stop);
  assert(run(3, stop) == KILN_OK);
  signal(SIGALRM, onAlarm);
  ualarm(100000, 0);
  runForEver(NULL);
  kiln_cancellation_free(stop);
  kiln_model_free(model);
}
"""


def test_c_cancels_runs_from_a_thread_and_from_a_signal_handler(tmp_path):
    kiln.compile(counting_loop()).save(tmp_path / "model.so")
    options = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkiln_runtime", "-pthread"]
    subprocess.run(
        ["cc", "-xc", "-", "-o", tmp_path / "caller", *options], input=CALLER, text=True, check=True
    )
    subprocess.run([tmp_path / "caller", tmp_path / "model.so"], check=True, timeout=60)
