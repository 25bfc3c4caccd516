"""The C example on a compiled model. tests/cpp/runtime tests the interface itself."""

import re
import subprocess

import numpy as np
import pytest

import tensorkiln as kiln
import tiny_models

EXAMPLE = tiny_models.BUILD / "examples" / "classify"


def test_example_agrees_with_numpy(tmp_path):
    weights = np.abs(tiny_models.WEIGHTS)
    kiln.compile(tiny_models.dense(weights)).save(tmp_path / "model.so")
    printed = subprocess.check_output([EXAMPLE, tmp_path / "model.so"], text=True)
    index, value = re.fullmatch(r"y\[(\d+)\] = (.*)\n", printed).groups()
    expected = tiny_models.dense_reference(np.arange(4) / 256, weights)
    assert (int(index), float(value)) == (expected.argmax(), pytest.approx(expected.max(), rel=1e-4))


def test_example_reports_errors():
    result = subprocess.run([EXAMPLE, __file__], capture_output=True, text=True)
    assert result.returncode == 1
    assert "not a TensorKiln artifact" in result.stderr


def test_example_needs_only_a_small_runtime(tmp_path):
    libraries = subprocess.check_output(["ldd", EXAMPLE], text=True)
    assert "libkiln_runtime" in libraries
    assert not re.search("libkiln_compiler|LLVM", libraries)
    subprocess.run(
        ["strip", "-o", tmp_path / "stripped", tiny_models.BUILD / "libkiln_runtime.so"], check=True
    )
    assert (tmp_path / "stripped").stat().st_size < 1_000_000
