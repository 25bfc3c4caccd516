"""Compiles a graph and holds it against ONNX Runtime, with each input and output next to an unmapped page."""

import ctypes
import functools
import json
import math
import mmap
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as failures

import tensorkiln as kiln
from helpers.onnx_models import onnxruntime_session
from helpers.paths import BUILD
from helpers.schedule_graph import Graph
from helpers.threads import THREAD_COUNTS, assert_same_bits

TARGETS = ["cpu", "cpu:x86-64-v3", "cpu:x86-64", "cpu:x86-64-v4"]
TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-12}
# The graphs keep their values near 1, so a result far below this is what cancellation left.
LEAST_SCALE = 0.1


@functools.cache
def can_run(target):
    """An artifact demands only the features that it uses, so this takes the units for bytes and halves."""
    builder = kiln.Builder()
    feed = {"floats": np.zeros((64, 256), np.float32), "bytes": np.zeros((64, 256), np.uint8)}
    floats, bytes_ = (builder.input(name, x.dtype, x.shape) for name, x in feed.items())
    weights = np.random.default_rng(0).integers(-100, 100, (256, 256), np.int8)
    module = builder.finish([floats @ weights.astype(np.float32), kiln.ops.integer_matmul(bytes_, weights)])
    try:
        kiln.compile(module, target=target, precision="medium").run(feed)
    except kiln.ArtifactError:
        return False
    return True


def need(target):
    if not can_run(target):
        pytest.skip(f"this machine cannot run {target}")
    return target


class OtherOracle(UserWarning):
    """A graph was judged by ONNX's reference evaluator. pytest's summary counts these."""


def reference(model):
    """ONNX Runtime. It may refuse a type or an empty tensor, and any other refusal fails the test."""
    session = functools.cache(lambda: onnxruntime_session(model))

    def run(feed):
        try:
            return session().run(None, feed)
        except failures.NotImplemented:
            reason = "has no kernel for a type"
        except (failures.Fail, failures.InvalidArgument, failures.RuntimeException):
            if all(array.size for array in feed.values()):
                raise
            reason = "refuses an empty input"
        warnings.warn(OtherOracle(f"ONNX Runtime {reason}, so ONNX's evaluator judges"), stacklevel=1)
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


def fenced(array, at_end, writable=False):
    """A copy that ends, or starts, at a page that cannot be read."""
    page = mmap.PAGESIZE
    inner = math.ceil(array.nbytes / page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page + (inner - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = writable
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    for offset, size, protection in [(0, inner + 2 * page, 0), (page, inner, access)]:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), protection) == 0
    return copy


def fenced_like(outputs, at_end):
    """Arrays for `out`, every bit of which is wrong."""
    flipped = [(~np.frombuffer(x.tobytes(), np.uint8)).view(x.dtype).reshape(x.shape) for x in outputs]
    return [fenced(array, at_end, writable=True) for array in flipped]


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
        loaded = {threads: kiln.load(path, threads=threads) for threads in (1, *THREAD_COUNTS)}
        description = inspect(path) if report else None
    expect = expect or reference(model)
    for feed in graph.feeds():
        context = f"{target} at level {opt_level} on {[array.shape for array in feed.values()]}"
        ending, starting = ({name: fenced(x, at_end) for name, x in feed.items()} for at_end in (True, False))
        first = loaded[1].run(ending)
        assert_close(first, expect(feed), context, TOLERANCES["float16"] if precision == "high" else 0)
        for threads in THREAD_COUNTS:
            out = fenced_like(first, at_end=threads % 2 == 0) if threads < 4 else None
            outputs = loaded[threads].run(ending if threads % 2 else starting, out=out)
            assert_same_bits(outputs, first, f"on {threads} threads: {context}")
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
