"""Runs the `kiln` command, and Python programs that need a process of their own."""

import os
import subprocess
import sys
import textwrap

import onnx

from helpers.paths import BUILD

COMMAND = BUILD / "kiln"
PYTHON_ENVIRONMENT = os.environ | {"PYTHONPATH": str(BUILD / "python"), "OPENBLAS_NUM_THREADS": "1"}
# The variables under which the CUDA driver is the mock of tests/cpp/mock_cuda.
MOCK_CUDA = {"LD_LIBRARY_PATH": str(BUILD / "mock_cuda")}


def run_kiln(*arguments, status=0, **options):
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stderr
    return result


def compile_to(path, model, *options):
    """Leaves the ONNX file beside the artifact."""
    onnx.save(model, path.with_suffix(".onnx"))
    run_kiln("compile", path.with_suffix(".onnx"), "-o", path, *options)
    return path


def python_command(program, *arguments):
    prelude = "import os, sys\nimport numpy as np\nimport tensorkiln as kiln\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(program), *map(str, arguments)]


def run_python(program, *arguments):
    """Returns what the program prints. It finds os, sys, np and kiln imported."""
    result = subprocess.run(
        python_command(program, *arguments),
        capture_output=True,
        text=True,
        env=PYTHON_ENVIRONMENT,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
