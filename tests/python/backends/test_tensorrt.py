"""The logic of the tensorrt back end. The mock driver needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.commands import MOCK_CUDA


@pytest.mark.parametrize("real", ["", pytest.param("also the real builder", marks=pytest.mark.long)])
def test_on_the_stand_in(real):
    checks = Path(__file__).with_name("tensorrt_checks.py")
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    # The only kernels here copy inputs and outputs, which the mock then imitates.
    environment = os.environ | MOCK_CUDA | {"MOCK_CUDA_COPIES": "all", "KILN_TEST_REAL_TENSORRT": real}
    result = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
