"""tensorkiln.ort beside the real ONNX Runtime."""

import os
import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tensorkiln
from helpers import tiny_models
from helpers.commands import PYTHON_ENVIRONMENT
from helpers.onnx_models import assert_matches, parse
from tensorkiln import _compiler, ort

X = tiny_models.dense_input(3)
both = pytest.mark.parametrize("engine", [onnxruntime, ort], ids=["real", "ours"])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny_models.dense(), "model.onnx")
    return tmp_path / "cache/onnx"


def several():
    model = parse("""(float[batch, 4] x, int32[?, 2] ids, bool flag, double[2] scale = {2, 3})
        => (float[batch, width] y, int32[?, ?] z, bool other, double[2] twice, w) {
        y = Relu(x) z = Add(ids, ids) other = Not(flag) twice = Add(scale, scale) w = Transpose(x)
    }""")
    model.producer_name, model.domain, model.doc_string, model.model_version = "us", "org.é", "A model", 7
    model.graph.doc_string = "A graph"
    onnx.helper.set_model_props(model, {"labels": "猫\n犬\n" * 200, "empty": ""})
    return model.SerializeToString()


FEED = {"x": X, "ids": [[1, 2], [3, 4]], "flag": np.array(True)}


def description(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    metadata = session.get_modelmeta()
    return (
        [[(each.name, each.type, each.shape) for each in arguments] for arguments in lists],
        {name: getattr(metadata, name) for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"},
        session.get_providers(),
        session.get_provider_options(),
    )


def old_model():
    model = parse("(float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }", opset=8)
    model.ir_version = 3
    return model.SerializeToString()


def every_dtype():
    return tiny_models.one_of_each_dtype()[0].SerializeToString()


@pytest.mark.parametrize("make", [several, old_model, every_dtype])
def test_describes_a_model_alike(make):
    real, ours = (
        each.InferenceSession(make(), None, ["CPUExecutionProvider"]) for each in (onnxruntime, ort)
    )
    assert description(ours) == description(real)


@pytest.mark.parametrize("names", [None, [], ["twice", "y"], ("z",)])
@pytest.mark.parametrize("more", [{}, {"scale": np.array([5.0, 7])}, {"x": X.tolist()}, {"x": X[::-1]}])
def test_runs_alike(names, more):
    real, ours = (each.InferenceSession(several()).run(names, FEED | more) for each in (onnxruntime, ort))
    assert type(ours) is list
    assert_matches(ours, real)
    assert all(output.flags.writeable for output in ours)


@both
def test_errors_are_of_the_same_kinds(engine, tmp_path):
    errors = engine.capi.onnxruntime_pybind11_state
    session = engine.InferenceSession(tmp_path / "model.onnx")
    stop = engine.RunOptions()
    stop.terminate = True
    for kind, arguments in [
        (ValueError, (None, {})),
        (errors.InvalidArgument, (["z"], {"x": X})),
        (errors.InvalidArgument, (None, {"x": X, "z": X})),
        (errors.InvalidArgument, (None, {"x": X.astype(float)})),
        (errors.InvalidArgument, (None, {"x": X.T})),
        (errors.Fail, (None, {"x": X}, stop)),
    ]:
        with pytest.raises(kind):
            session.run(*arguments)
    whole = tiny_models.dense().SerializeToString()
    for kind, source in [(errors.NoSuchFile, "absent"), (errors.InvalidProtobuf, whole[:-9]), (TypeError, 3)]:
        with pytest.raises(kind):
            engine.InferenceSession(source)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        chosen = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        assert engine.InferenceSession(whole, providers=chosen).get_providers() == chosen[1:]


def test_says_what_is_wrong(tmp_path):
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty").touch()
    refused = tiny_models.unsupported().SerializeToString()
    for source, text in (
        ("pointer", "Git LFS"),
        ("empty", "empty"),
        (".", "no file"),
        (refused, "Telepathy"),
    ):
        with pytest.raises(tensorkiln.Error, match=text):
            ort.InferenceSession(source)
    with pytest.raises(tensorkiln.Error, match="only from the model"):
        ort.SessionOptions().add_initializer("w", X)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    real, ours = getattr(onnxruntime, name)(), getattr(ort, name)()
    for field in dir(real):
        if field[0] != "_" and not callable(value := getattr(real, field)):
            assert getattr(ours, field) == getattr(value, "value", value), field
    with pytest.raises(AttributeError):
        ours.misspelt = 1


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums(name):
    real, ours = ({k: int(v) for k, v in getattr(x, name).__members__.items()} for x in (onnxruntime, ort))
    assert ours == real


@both
def test_a_free_dimension_is_overridden(engine):
    options = engine.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    options.intra_op_num_threads = 2
    session = engine.InferenceSession("model.onnx", sess_options=options)
    assert [each.shape for each in (*session.get_inputs(), *session.get_outputs())] == [[3, 4], [3, 3]]
    assert_matches(session.run(None, {"x": X}), [tiny_models.dense_reference(X)])


def test_options_reach_the_model(cache):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_session_config_entry("tensorkiln.precision", "medium")
    assert ort.InferenceSession("model.onnx", options)._models[()]._threads == 3
    ort.InferenceSession("model.onnx")
    assert len(list(cache.iterdir())) == 2


@both
def test_an_input_without_a_rank_takes_any(engine):
    model = parse("(float[2] x) => (y) { y = Softmax(x) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = engine.InferenceSession(model.SerializeToString())
    assert session.get_inputs()[0].shape == []
    for x in X, X[0], X[:2]:
        assert_matches(session.run(None, {"x": x}), [np.exp(x) / np.exp(x).sum(-1, keepdims=True)])


def test_a_weight_that_is_listed_as_an_input_can_be_fed():
    weights = np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)
    model = tiny_models.dense(weights)
    name = model.graph.initializer[0].name
    model.graph.input.append(tiny_models.port(name, weights.shape))
    onnx.save(model, "model.onnx")
    real, ours, late = (each.InferenceSession("model.onnx") for each in (onnxruntime, ort, ort))
    for feed in {"x": X}, {"x": X, name: -weights}, {"x": X}:
        assert_matches(ours.run(None, feed), real.run(None, feed))
    onnx.save(tiny_models.dense(), "model.onnx")
    with pytest.raises(tensorkiln.Error, match="has changed"):
        late.run(None, {"x": X, name: weights})


@both
def test_values_bindings_and_callbacks(engine):
    session, expected = engine.InferenceSession("model.onnx"), [tiny_models.dense_reference(X)]
    value = engine.OrtValue.ortvalue_from_numpy(X)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 4], "tensor(float)", 1)
    assert_matches(session.run(None, {"x": value}), expected)
    assert_matches([y.numpy() for y in session.run_with_ort_values(None, {"x": value})], expected)
    binding, y = session.io_binding(), np.zeros((3, 3), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    for place in (), ("cpu", 0, np.float32, y.shape, y.ctypes.data):
        binding.bind_output("y", *place)
        session.run_with_iobinding(binding)
        assert_matches(binding.copy_outputs_to_cpu(), expected)
    assert_matches([y], expected)


def test_run_async():
    session, results = ort.InferenceSession("model.onnx"), queue.Queue()
    for x in X, X.T:
        session.run_async(None, {"x": x}, lambda *given: results.put(given), "mine")
        outputs, data, failure = results.get(timeout=60)
        assert (len(outputs), data, bool(failure)) == (x is X, "mine", x is not X)


def test_random_numbers_are_fresh_unless_seeded(monkeypatch):
    model = parse("(float[n, 4] x) => (y) { y = RandomNormalLike(x) }").SerializeToString()

    def draws():
        session = ort.InferenceSession(model)
        return [session.run(None, {"x": X})[0].tobytes() for _ in range(2)]

    assert len({*draws(), *draws()}) == 4
    monkeypatch.setattr(ort._session, "_seed", None)
    ort.set_seed(0)
    assert draws() == draws()
    assert len(set(draws())) == 2


def test_the_cache_is_used_and_mended(cache, monkeypatch):
    def inodes():
        session = ort.InferenceSession("model.onnx")
        assert_matches(session.run(None, {"x": X}), [tiny_models.dense_reference(X)])
        return {path.stat().st_ino for path in cache.iterdir()}

    first = inodes()
    assert inodes() == first
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert inodes() != first
    monkeypatch.setattr(_compiler, "build_id", lambda: "another")
    assert len(inodes()) == 2


@pytest.mark.parametrize("is_input", [False, True])
def test_the_cache_sees_one_changed_number_in_external_data(is_input):
    weights = np.ones((4, 3000), np.float32)
    model = tiny_models.dense(weights)
    if is_input:
        model.graph.input.append(tiny_models.port(model.graph.initializer[0].name, weights.shape))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="data")
    for value in 1, 5:
        data = np.memmap("data", np.float32, "r+")
        data[7000] = value
        data.flush()
        real, ours = (
            each.InferenceSession("model.onnx").run(None, {"x": abs(X)}) for each in (onnxruntime, ort)
        )
        assert_matches(ours, real)


def test_a_cache_that_cannot_be_written_is_only_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("KILN_CACHE_DIR", "model.onnx")
    assert_matches(ort.InferenceSession("model.onnx").run(None, {"x": X}), [tiny_models.dense_reference(X)])
    assert "cannot keep" in caplog.text


PROGRAM = """
import importlib.util, sys
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and __name__ == "__main__"
y, = InferenceSession(sys.argv[1]).run(None, {"x": [[1, 2, 3, 4]]})
print(InferenceSession.__module__.split(".")[0], y.shape, "onnx" in sys.modules)
"""


def test_unchanged_programs_switch_and_race_for_the_cache(tmp_path, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = PYTHON_ENVIRONMENT | {"KILN_CACHE_DIR": os.environ["KILN_CACHE_DIR"]}
    ways = [
        ["-m", "tensorkiln.ort", "program.py"],
        ["-m", "tensorkiln.ort", "-m", "program"],
        ["-c", f"import tensorkiln.ort; tensorkiln.ort.install()\n{PROGRAM}"],
    ]
    processes = [
        subprocess.Popen(
            [sys.executable, *way, "model.onnx"], env=environment, stdout=subprocess.PIPE, text=True
        )
        for way in ways
    ]
    assert [process.communicate(timeout=120)[0] for process in processes] == ["tensorkiln (1, 3) False\n"] * 3
    assert len(list(cache.iterdir())) == 1


def test_the_hint_for_a_missing_operator_can_be_followed():
    node = onnx.helper.make_node("LinearRegressor", ["x"], ["y"], domain="ai.onnx.ml", coefficients=[1.0] * 4)
    model = tiny_models.make_model([node], [tiny_models.port("x", [3, 4])], [tiny_models.port("y", [3, 1])])
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, "ml.onnx")
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="LinearRegressor") as raised:
        ort.InferenceSession("ml.onnx")
    assert "--offload" not in str(raised.value)
    compiled = eval(str(raised.value).splitlines()[-1], {"tensorkiln": tensorkiln, "path": "ml.onnx"})
    assert_matches(compiled.run({"x": X}), onnxruntime.InferenceSession("ml.onnx").run(None, {"x": X}))
