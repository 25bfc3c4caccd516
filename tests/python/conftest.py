"""The operator suites run on the CPU, and a sample of them on OpenCL too.

With KILN_TEST_GPU all their tests run on the target that it names, as under scripts/test-gpu.
"""

import os
import re

import pytest

import tensorkiln as kiln
from helpers.sampling import SEED, is_drawn

# The runtime fills uninitialised memory with a pattern, so that a kernel that reads it gives a wrong result.
os.environ["KILN_POISON"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Workers inherit it, so they agree even if a commit is made as they start.
os.environ["KILN_TEST_SEED"] = str(SEED)

# The importer's tests of files, damage and batch sizes do not depend on the target.
OPERATOR_SUITES = re.compile(
    r"onnx_import\.test_(?!files|damage|batch|unknown).*|pytorch\.test_operators|building\.test_(operators|control)"
    r"|schedules\.test_attention"
)
ON_GPU_ONE_IN = 67


@pytest.fixture(autouse=True)
def default_target(request, monkeypatch):
    if hasattr(request, "param"):
        monkeypatch.setitem(kiln.compile.__kwdefaults__, "target", request.param)
    return getattr(request, "param", "cpu")


def pytest_generate_tests(metafunc):
    if OPERATOR_SUITES.fullmatch(metafunc.module.__name__):
        gpu = pytest.param(os.environ.get("KILN_TEST_GPU", "opencl"), marks=pytest.mark.gpu, id="gpu")
        metafunc.parametrize("default_target", ["cpu", gpu], indirect=True)


def is_left_out(test):
    if not hasattr(test, "callspec") or test.callspec.params.get("default_target", "cpu") == "cpu":
        return False
    return not is_drawn(test.name, ON_GPU_ONE_IN)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if (mark := test.get_closest_marker("sampled")) and not is_drawn(test.name, mark.kwargs["one_in"]):
            test.add_marker(pytest.mark.long)
    if "KILN_TEST_GPU" not in os.environ:
        items[:] = [test for test in items if not is_left_out(test)]


def pytest_report_header():
    return f"samples: set KILN_TEST_SEED={SEED} to draw the same again"


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.write_line(pytest_report_header())
