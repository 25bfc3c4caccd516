"""What the tests of tensorkiln.compat share. Importing it makes `tvm` importable."""

import importlib
import os
import subprocess
import sys

import numpy as np

from helpers.paths import BUILD
from helpers.tiny_models import assert_matches
from tensorkiln import compat

compat.install()
tvm = importlib.import_module("tvm")
relay = tvm.relay


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def variables_for(arrays):
    return [relay.var(f"x{i}", shape=array.shape, dtype=array.dtype.name) for i, array in enumerate(arrays)]


def module_of(build, *arrays):
    inputs = variables_for(arrays)
    return tvm.IRModule.from_expr(relay.Function(inputs, build(*inputs)))


def evaluate(mod, *arguments, kind="debug"):
    return relay.create_executor(kind, mod).evaluate()(*arguments)


def assert_same(actual, expected):
    """Compares an NDArray, or nested lists of them, with arrays: shapes, dtypes and elements."""
    if isinstance(expected, tuple | list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs)
    elif np.asarray(expected).dtype.kind == "f":
        assert_matches(actual.numpy(), np.asarray(expected))
    else:
        np.testing.assert_array_equal(actual.numpy(), np.asarray(expected), strict=True)


def operators_in(mod):
    return relay.testing.count_ops(mod["main"])


def python(*arguments, status=0, **environment):
    variables = {**os.environ, "PYTHONPATH": str(BUILD / "python"), **environment}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=1200)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def launch(*arguments, **options):
    return python("-m", "tensorkiln.compat", *arguments, **options)
