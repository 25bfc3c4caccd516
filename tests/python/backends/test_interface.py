"""Back ends of other authors, in Python and in C++, and the command's dealings with regions."""

import json

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, noise
from helpers.offloading import PACKAGE, Evaluator, command, python, regions_of
from helpers.onnx_models import assert_matches
from tensorkiln import ops

X, W = noise(5, 8), noise(8, 8)
BUILT_EXAMPLES = (PACKAGE / "kiln").resolve().parent / "examples"
RUNS_MODEL = """
import sys, numpy, tensorkiln
numpy.save(sys.argv[2], tensorkiln.load(sys.argv[1])(numpy.load(sys.argv[2])))
print("compiler" if "tensorkiln._compiler" in sys.modules else "no compiler")
"""


def dense():
    return build(lambda _, x: ops.tanh(x @ W), X)


def register(**methods):
    return kiln.register_backend(type("Odd", (Evaluator,), {"name": "odd", **methods})).name


def running(runner):
    return kiln.compile(kiln.partition(dense(), register(load=lambda *_: runner)))


def fail(*_):
    raise ValueError("no luck")


@pytest.mark.parametrize(("backend", "loads"), [("numpy", "no compiler"), ("evaluator", "compiler")])
def test_a_fresh_process_finds_a_back_end_in_python(backend, loads, tmp_path):
    kiln.compile(kiln.partition(dense(), backend)).save(tmp_path / "model.so")
    np.save(tmp_path / "x.npy", X)
    assert python("-c", RUNS_MODEL, tmp_path / "model.so", tmp_path / "x.npy").stdout.strip() == loads
    assert_matches([np.load(tmp_path / "x.npy")], [np.tanh(X @ W)])
    said = command("run", tmp_path / "model.so", status=1).stderr
    assert f'needs the back end "{backend}", which is written in Python' in said


def test_an_input_that_is_kept_is_not_the_callers_array():
    """That may be freed after the run."""
    kept = []

    def keep(call):
        kept.append(call.inputs[0])
        call.output(0)[...] = np.tanh(call.inputs[0])

    name = register(claims=lambda _, node: node.operator == "tanh", load=lambda *_: keep)
    model = kiln.compile(kiln.partition(build(lambda _, x: (y := x @ W, ops.tanh(y)), X), name))
    outputs = model(X, out=[np.empty_like(X), np.empty_like(X)])
    assert_matches([*kept, *outputs], [X @ W, X @ W, np.tanh(X @ W)])
    assert not np.shares_memory(kept[0], outputs[0])


def test_a_class_that_cannot_be_imported_must_be_registered(tmp_path):
    kiln.compile(kiln.partition(dense(), register())).save(tmp_path / "model.so")
    said = python("-m", "tensorkiln", "run", tmp_path / "model.so", status=1).stderr
    assert said.startswith('error: the back end "odd" is not registered')


@pytest.mark.parametrize(
    ("methods", "kind", "message"),
    [
        ({"__init__": fail}, kiln.DeviceError, "start: ValueError: no luck"),
        ({"claims": fail}, kiln.ModelError, "judge node .*: ValueError: no luck"),
        ({"compile": fail}, kiln.ModelError, 'compile region "odd_0": ValueError: no luck'),
        ({"compile": lambda *_: ("text", [])}, kiln.ModelError, "compile .*payload must be bytes"),
        ({"load": fail}, kiln.DeviceError, 'load region "odd_0": ValueError: no luck'),
        ({"load": lambda *_: None}, kiln.DeviceError, "load .*must return a function"),
        ({"load": lambda *_: fail}, kiln.DeviceError, 'run region "odd_0": ValueError: no luck'),
        ({"load": lambda *_: lambda call: None}, kiln.DeviceError, "run .*has not written output 0"),
        (
            {"load": lambda *_: lambda call: call.output(0, (5,))},
            kiln.DeviceError,
            r"run .*\[5\], not \[5, 8\]",
        ),
        ({"load": lambda *_: lambda call: call.inputs[0].fill(0)}, kiln.DeviceError, "run .*read-only"),
    ],
)
def test_failures_become_our_errors(methods, kind, message):
    with pytest.raises(kind, match=f'back end "odd" cannot {message}'):
        kiln.compile(kiln.partition(dense(), register(**methods)))(X)


def test_an_interrupt_passes_through_and_the_model_runs_again():
    interrupts = [KeyboardInterrupt()]

    def runner(call):
        if interrupts:
            raise interrupts.pop()
        call.output(0)[...] = call.inputs[0] @ W

    model = running(runner)
    with pytest.raises(KeyboardInterrupt):
        model(X)
    assert_matches([model(X)], [np.tanh(X @ W)])


def test_a_call_that_is_kept_stays_harmless():
    calls = []
    model = running(lambda call: (calls.append(call), call.output(0).fill(1)))
    model(X.copy())
    model(-X)
    del model
    np.testing.assert_array_equal(calls[0].inputs[0], X)
    with pytest.raises(kiln.InputError, match="has ended"):
        calls[0].output(0)


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (object, "takes a subclass"),
        (type("Half", (kiln.Backend,), {"name": "half"}), "lacks claims, compile, load"),
        (type("Odd", (Evaluator,), {"name": "a b"}), "needs a `name`"),
        (type("Odd", (Evaluator,), {"name": "blas"}), "is built in"),
        (type("Odd", (Evaluator,), {"memory": "gpu"}), '"host" or "cuda"'),
        (type("Odd", (Evaluator,), {"defaults": {"sizes": [1]}}), "must be a bool"),
    ],
)
def test_malformed_classes(backend, message):
    with pytest.raises(kiln.InputError, match=message):
        kiln.register_backend(backend)


def test_the_example_in_cpp(tmp_path, monkeypatch):
    def function(x, relu):
        scaled = relu(x * W[0]) * W[:, 1]
        return relu(scaled), scaled @ W

    monkeypatch.setenv("KILN_BACKEND_PATH", f"{tmp_path}:{BUILT_EXAMPLES}")
    builder = kiln.Builder()
    module = builder.finish(function(builder.input("x", "float32", ("n", 8)), ops.relu))
    partitioned = kiln.partition(module, "example")
    assert regions_of(partitioned) == [["mul", "relu", "mul", "relu"]]
    for x in X, X[:0]:
        assert_matches(kiln.compile(partitioned)(x), function(x, lambda y: np.maximum(y, 0)))
    with pytest.raises(kiln.ModelError, match='"example_0": it cannot do this matmul'):
        kiln.compile(kiln.passes.annotate_target(module, "example"))

    text, artifact = tmp_path / "model.kiln", tmp_path / "model.so"
    module.save(text)
    assert (
        "2 regions"
        in command("compile", text, "-o", artifact, "--offload", "example", "--offload", "blas").stdout
    )
    assert (
        "region example_0 of example: matches" in command("verify", artifact, text, "--shape", "x=4,8").stdout
    )
    assert 'no back end named "example"' in command("run", artifact, status=1, KILN_BACKEND_PATH="").stderr
    (tmp_path / "libkiln_backend_example.so").write_text("no library")
    assert "cannot load the back end" in command("run", artifact, status=1).stderr


def test_the_command_compiles_inspects_and_profiles_regions(tmp_path):
    text, artifact = tmp_path / "model.kiln", tmp_path / "model.so"
    dense().save(text)
    assert (
        json.loads(command("compile", text, "-o", artifact, "--offload", "blas", "--json").stdout)["regions"]
        == 1
    )
    assert "blas_0" in command("inspect", artifact).stdout
    profile = command("bench", artifact, "--profile", "--runs", "2", "--json").stdout
    (launch,) = (launch for launch in json.loads(profile)["launches"] if launch["kernel"] == "blas_0")
    assert (launch["description"], launch["flops"]) == ("region of blas", 2 * 5 * 8 * 8)
    assert "NAME:OPTION=VALUE" in command("compile", text, "--offload", "cublas:tf32", status=1).stderr
    assert "need the Python package" in command("compile", text, "--offload", "numpy", status=1).stderr

    python("-m", "tensorkiln", "compile", text, "-o", artifact, "--offload", "numpy")
    assert "region numpy_0 of numpy: matches" in python("-m", "tensorkiln", "verify", artifact, text).stdout
    assert "numpy_0" in python("-m", "tensorkiln", "bench", artifact, "--profile", "--runs", "2").stdout
    tune = ["tune", text, "--offload", "numpy", "--budget", "0.1s", "-o", tmp_path / "records.json"]
    assert "decisions changed" in python("-m", "tensorkiln", *tune).stdout


def test_verify_names_the_first_region_that_differs(tmp_path):
    text, artifact = tmp_path / "model.kiln", tmp_path / "model.so"
    module = build(lambda _, x: ops.tanh(ops.sin(ops.tanh(ops.sin(ops.tanh(x @ W)) @ W))) @ W.T, X)
    module.save(text)
    wrong = kiln.partition(module, "evaluator", takes="matmul+sin", spoils="sin", error=0.01)
    kiln.compile(wrong).save(artifact)

    result = python("-m", "tensorkiln", "verify", artifact, text, "--json", status=1)
    assert 'the first region that differs is "evaluator_1", of back end "evaluator"' in result.stderr
    report = json.loads(result.stdout)
    assert [region["matches"] for region in report["regions"]] == [True, False, False, True]
    assert report["first_different_region"] == "evaluator_1"
