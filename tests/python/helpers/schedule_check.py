"""Compiles a graph and holds it against ONNX Runtime, with each input next to an unmapped page.

KILN_TEST_SCALE multiplies the number of random cases, and KILN_TEST_SEED is the first seed.
"""

import ctypes
import functools
import json
import math
import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as failures

import tensorkiln as kiln
from helpers.paths import BUILD
from helpers.schedule_graph import Graph
from helpers.tiny_models import dense, dense_input

TARGETS = ["cpu", "cpu:x86-64-v3", "cpu:x86-64", "cpu:x86-64-v4"]
TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-12}
# The graphs keep their values near 1, so a result far below this is what cancellation left.
LEAST_SCALE = 0.1


def seeds(count):
    first = int(os.environ.get("KILN_TEST_SEED", "0"))
    total = math.ceil(count * float(os.environ.get("KILN_TEST_SCALE", "1")))
    return pytest.mark.parametrize("seed", range(first, first + total))


@functools.cache
def can_run(target):
    try:
        kiln.compile(dense(), target=target)(dense_input())
    except kiln.ArtifactError:
        return False
    return True


def need(target):
    if not can_run(target):
        pytest.skip(f"this machine cannot run {target}")
    return target


def reference(model):
    """ONNX Runtime, or NumPy for the types and empty tensors that it refuses."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = functools.cache(lambda: onnxruntime.InferenceSession(model.SerializeToString(), options))

    def run(feed):
        try:
            return session().run(None, feed)
        except (failures.NotImplemented, failures.Fail, failures.InvalidArgument, failures.RuntimeException):
            return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]

    return run


def assert_close(outputs, references, context="", least_tolerance=0):
    for actual, expected in zip(outputs, references, strict=True):
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, err_msg=context, strict=True)
            continue
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=LEAST_SCALE))
        limit = max(TOLERANCES[expected.dtype.name], least_tolerance) * scale
        np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=context, strict=True)


def fenced(array, at_end):
    """A read-only copy that ends, or starts, at a page that cannot be read."""
    page = mmap.PAGESIZE
    inner = math.ceil(array.nbytes / page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page + (inner - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    for offset, size, protection in [(0, inner + 2 * page, 0), (page, inner, mmap.PROT_READ)]:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), protection) == 0
    return copy


def inspect(path):
    return json.loads(subprocess.check_output([BUILD / "kiln", "inspect", path, "--json"], timeout=120))


def check(graph, target="cpu", opt_level=3, report=False, expect=None, records=None, precision="highest"):
    """With `report`, returns what `kiln inspect` says of the artifact."""
    model = graph.model()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.so"
        kiln.compile(
            model, target=need(target), opt_level=opt_level, records=records, precision=precision
        ).save(path)
        loaded = [kiln.load(path, threads=threads) for threads in (1, 2, 3)]
        description = inspect(path) if report else None
    expect = expect or reference(model)
    for feed in graph.feeds():
        context = f"{target} at level {opt_level} on {[array.shape for array in feed.values()]}"
        first, *others = (
            compiled.run({name: fenced(array, at_end) for name, array in feed.items()})
            for compiled, at_end in zip(loaded, (True, False, True), strict=True)
        )
        assert_close(first, expect(feed), context, TOLERANCES["float16"] if precision == "high" else 0)
        for outputs in others:
            assert [y.tobytes() for y in outputs] == [y.tobytes() for y in first], (
                f"threads matter: {context}"
            )
    return description


def kernels(graph, target="cpu:x86-64-v3", opt_level=3):
    """Checks the graph, and returns the descriptions of its kernels."""
    return [kernel["description"] for kernel in check(graph, target, opt_level, report=True)["kernels"]]


def draw(case, seed):
    """Odd seeds have named dimensions, and every third has compressed weights."""
    graph = Graph(f"{case.__name__} {seed}", named=seed % 2 == 1, compressed=seed % 3 == 2)
    case(graph)
    return graph


def check_random(case, seed, targets=TARGETS):
    """Successive pairs of seeds take turns at the targets, and every fifth seed is not optimised."""
    runnable = [target for target in targets if can_run(target)] or targets
    check(draw(case, seed), runnable[seed // 2 % len(runnable)], 0 if seed % 5 == 4 else 3)
