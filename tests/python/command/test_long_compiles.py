"""A long compile shows its progress on a terminal, and Ctrl-C stops it."""

import os
import pty
import re
import select
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from onnx import helper

from helpers import tiny_models
from helpers.commands import COMMAND, PYTHON_ENVIRONMENT, python_command
from helpers.onnx_models import declare, make_model

# The models below take minutes to compile.
PATIENCE_SECONDS = 15
ERASE_LINE = b"\r\x1b[K"
PYTHON_PROGRAM = """
    kiln.compile(sys.argv[3])
    print("ready", flush=True)
    try:
        kiln.compile(sys.argv[1]).save(sys.argv[2])
    except KeyboardInterrupt:
        print("interrupted", kiln.compile(sys.argv[3])(np.zeros((1, 4), np.float32)).tolist())
"""


def much_to_fold():
    nodes = [helper.make_node("MatMul", [f"w{i}", "w0"], [f"w{i + 1}"]) for i in range(2000)]
    nodes.append(helper.make_node("MatMul", ["x", "w2000"], ["y"]))
    weights = np.eye(1024, dtype=np.float32)
    return make_model(nodes, [declare("x", weights[:1])], {"w0": weights})


def many_kernels():
    """Each has another scalar in it, and much work for LLVM."""
    nodes, constants = [], {"zero": np.array(0)}
    for i in range(600):
        constants[f"c{i}"] = np.array(i + 2, np.float64)
        nodes.append(helper.make_node("Mul", [f"x{i}", f"c{i}"], [f"a{i}"]))
        nodes.append(helper.make_node("MatMul", [f"a{i}", "x0"], [f"b{i}"]))
        nodes.append(helper.make_node("Add", [f"b{i}", f"c{i}"], [f"d{i}"]))
        nodes.append(helper.make_node("Tanh", [f"d{i}"], [f"x{i + 1}"]))
    return make_model(nodes, [declare("x0", np.zeros((61, 61)))], constants)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = {"optimising": much_to_fold(), "compiling kernels": many_kernels(), "quick": tiny_models.dense()}
    for name, model in made.items():
        onnx.save(model, folder / name)
    return folder


@pytest.fixture
def start(models, tmp_path):
    """Starts a compile over an older file, with the temporary files in the same folder."""
    children = []
    (tmp_path / "model.so").write_text("old")

    def start(user, model, stderr):
        paths = models / model, tmp_path / "model.so"
        command = [COMMAND, "compile", paths[0], "-o", paths[1]]
        child = subprocess.Popen(
            command if user == "command" else python_command(PYTHON_PROGRAM, *paths, models / "quick"),
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=PYTHON_ENVIRONMENT | {"TERM": "xterm", "TMPDIR": str(tmp_path)},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        children.append(child)
        if user == "python":
            assert child.stdout.readline() == b"ready\n"
        return child

    yield start
    for child in children:
        child.kill()
        child.communicate()


@pytest.fixture
def terminal():
    screen, line = pty.openpty()
    yield screen, line
    os.close(screen)
    os.close(line)


def read(screen, seconds=0):
    return os.read(screen, 1 << 16) if select.select([screen], [], [], seconds)[0] else b""


def interrupt(user, child, folder):
    """Returns standard error, if that is a pipe."""
    child.send_signal(signal.SIGINT)
    output, errors = child.communicate(timeout=PATIENCE_SECONDS)
    if user == "command":
        assert (child.returncode, output) == (-signal.SIGINT, b"")
    else:
        assert (child.returncode, output) == (0, b"interrupted [[0.0, 0.0, 0.0]]\n")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"model.so": "old"}
    return errors


@pytest.mark.parametrize(
    ("user", "stage"),
    [
        ("command", "optimising"),
        ("python", "optimising"),
        ("python", "compiling kernels"),
        pytest.param("command", "compiling kernels", marks=pytest.mark.long),
    ],
)
def test_shows_progress_until_ctrl_c(start, terminal, tmp_path, user, stage):
    screen, line = terminal
    child = start(user, stage, line)
    shown = b""
    while not re.search(rb"\[#*\.+\] +\d+%  " + stage.encode() + rb", \d+ s", shown):
        assert child.poll() is None, shown
        shown += read(screen, 1)
    interrupt(user, child, tmp_path)
    shown += read(screen, 0.2)
    assert b"\n" not in shown
    # The command gives up tidying after a second, which a loaded machine may need for one kernel.
    assert shown.endswith(ERASE_LINE) or (user, stage) == ("command", "compiling kernels")


@pytest.mark.parametrize("user", ["command", "python"])
def test_shows_nothing_without_a_terminal(start, tmp_path, user):
    child = start(user, "optimising", subprocess.PIPE)
    time.sleep(1.5)
    assert interrupt(user, child, tmp_path) == b""


def test_a_quick_compile_shows_nothing(start, terminal):
    screen, line = terminal
    begun = time.monotonic()
    assert start("command", "quick", line).wait() == 0
    assert read(screen) == b"" or time.monotonic() - begun > 1
