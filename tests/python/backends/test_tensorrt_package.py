"""The tensorrt back end, and its stand-in, against NVIDIA's packages. The first run installs those."""

import contextlib
import copy
import inspect
import json
import re
import sys
import types

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from backends import tensorrt_real as real
from backends import tensorrt_stand_in as stand_in
from helpers.building import build
from helpers.commands import run_python
from helpers.onnx_cases import REFUSED, node_cases
from helpers.operator_cases import CASES
from tensorkiln._backends import tensorrt_engines
from tensorkiln._backends.tensorrt import TensorRt

pytestmark = pytest.mark.long

# Two versions cannot share a process.
DESCRIBE_BINDINGS = """
import json
sys.path.insert(0, sys.argv[1])
import tensorrt_bindings as trt

class Logger(trt.ILogger):
    def log(self, severity, message):
        pass

Logger()
kinds = {name: kind for name, kind in vars(trt).items() if isinstance(kind, type)}
kinds["Severity"] = Logger.Severity
print(json.dumps({
    "documents": {f"{name}.{member}": str(getattr(kind, member).__doc__) for name, kind in kinds.items()
                  for member in vars(kind)},
    "numbers": {f"{name}.{member}": int(value) for name, kind in kinds.items()
                for member, value in getattr(kind, "__members__", {}).items()},
}))
"""


def overloads(name, document):
    """The name and type of each parameter, and whether it has a default."""
    for found in re.finditer(rf"^(?:\d+\. )?{name}\(self: [\w.]+(.*)\) -> ", document, re.MULTILINE):
        parameters = re.findall(r", (\w+): (?:\w+\.)*(\w+)( = )?", found[1])
        yield [
            (name, kind.replace("SupportsInt", "int"), bool(default)) for name, kind, default in parameters
        ]


@pytest.mark.parametrize("version", real.VERSIONS)
def test_every_call_of_the_stand_in_is_in_the_bindings(version, monkeypatch):
    monkeypatch.setattr(stand_in, "__version__", version)
    theirs = json.loads(run_python(DESCRIBE_BINDINGS, real.bindings_folder(version)))
    for kind in stand_in.CLASSES:
        assert {f"{kind.__name__}.{name}" for name in vars(kind) if name[0] != "_"} <= theirs[
            "documents"
        ].keys()
        for name, method in stand_in.methods_of(kind).items():
            _, *parameters = inspect.signature(method).parameters.values()
            ours = [(each.name, each.annotation, each.default is not each.empty) for each in parameters]
            assert any(
                each[: len(ours)] == ours and all(has_default for *_, has_default in each[len(ours) :])
                for each in overloads(name, theirs["documents"][f"{kind.__name__}.{name}"])
            ), (kind, name)
    flags = stand_in.NetworkDefinitionCreationFlag
    for kind in flags, stand_in.BuilderFlag, stand_in.MemoryPoolType, stand_in.ILogger.Severity:
        assert {f"{kind.__name__}.{each.name}": each.value for each in kind}.items() <= theirs[
            "numbers"
        ].items()


@pytest.fixture
def engines_of(monkeypatch, tmp_path):
    """Only loading an engine needs a card."""
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tensorrt_engines, "_describe_gpu", lambda device: "no card")
    runtime = types.SimpleNamespace(deserialize_cuda_engine=bytes)
    monkeypatch.setattr(real.import_rtx(), "Runtime", lambda logger: runtime)
    return lambda package, model, weights=(): tensorrt_engines.Engines(
        package, model, weights, TensorRt.defaults, 0
    )


SUM = "(float[a, 4] x, float[b, 4] z) => (float[a, 4] y) { y = Add(x, z) }"
PRODUCT = "(float[n] x, float[a, b] z) => (float[a, b] y) { s = Shape(z) y = Reshape(x, s) }"
ROWS, FACTORS = [[2, 4], [3, 4], [4, 4]], [[1, 2], [2, 3], [3, 4]]


@pytest.mark.parametrize(
    ("graph", "bounds", "is_valid"),
    [
        (SUM, {"x": ROWS, "z": ROWS}, True),
        (SUM, {}, False),
        (SUM, {"x": ROWS}, False),
        (SUM, {"x": ROWS[::-1], "z": ROWS[::-1]}, False),
        (SUM, {"x": [[-1, 4], *ROWS[1:]], "z": ROWS}, False),
        (SUM, {"x": 3 * [[2, 1]], "z": 3 * [[2, 4]]}, False),
        (SUM, {"x": 3 * [[4]], "z": 3 * [[2, 4]]}, False),
        (SUM, {"x": ROWS, "z": [[2, 4], [2, 4], [4, 4]]}, False),
        (PRODUCT, {"x": [[2], [6], [12]], "z": FACTORS}, True),
        (PRODUCT, {"x": [[3], [6], [12]], "z": FACTORS}, False),
        (PRODUCT, {"x": [[2], [7], [12]], "z": FACTORS}, False),
        (PRODUCT, {"x": [[2], [6], [8]], "z": FACTORS}, False),
        ("(float16[2, 4] x, float[4, 4] z) => (float[2, 4] y) { y = MatMul(x, z) }", {}, False),
    ],
)
def test_the_stand_in_refuses_what_tensorrt_does(graph, bounds, is_valid, engines_of):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> main {graph}')
    for package in real.import_rtx(), stand_in:
        try:
            with real.refusing_doubtful_profiles():
                engines_of(package, model.SerializeToString()).get(bounds)
        except (kiln.DeviceError, RuntimeError, AssertionError):
            assert not is_valid, package
        else:
            assert is_valid, package


@pytest.fixture
def build_all_that_is_claimed(engines_of, monkeypatch):
    """Of named modules, in which a symbolic size is called after its value, as in n12. Gives their number."""
    monkeypatch.setitem(sys.modules, "tensorrt", stand_in)

    def build_all(modules):
        backend, failures, count = TensorRt(), [], 0
        for name, given in modules:
            module = kiln.passes.fold_constant(given)
            nodes = [node for node in module.main.nodes if node.operator != "require"]
            if not nodes or not all(map(backend.claims, nodes)):
                continue
            payload, weights = backend.compile(module)
            header, _, model = payload.partition(b"\n")
            bounds = {
                port: 3 * [[int(str(size).strip("n_")) for size in shape]]
                for port, shape in json.loads(header)["inputs"].items()
            }
            count += 1
            try:
                engines_of(real.import_rtx(), model, weights).get(bounds)
            except kiln.DeviceError as error:
                failures.append(f"{name}: {[node.operator for node in nodes]}: {str(error)[:600]}")
        assert not failures, "\n".join(failures)
        return count

    return build_all


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_operators(dtype, symbolic, build_all_that_is_claimed):
    """Each case of each, with its later operands as inputs and as constants."""

    def modules():
        for name, (function, _, given) in ((key, each) for key in CASES for each in CASES[key]):
            arrays = [x.astype(dtype) if x.dtype == np.float32 else x for x in given]
            for inputs in sorted({len(arrays), min(1, len(arrays))} - {0}):

                def apply(builder, *values, function=function, arrays=arrays):
                    return function(*values, *map(builder.constant, arrays[len(values) :]))

                with contextlib.suppress(kiln.ModelError):  # The case may have float32 constants of its own.
                    yield name, build(apply, *arrays[:inputs], symbolic=symbolic)

    assert build_all_that_is_claimed(modules()) > 100


def test_node_cases_of_onnx(build_all_that_is_claimed):
    """All inputs but the first become constants, as the weights of a convolution must be."""

    def modules():
        for name in sorted(node_cases().keys() - REFUSED.keys()):
            model, given = copy.deepcopy(node_cases()[name].model), node_cases()[name].data_sets[0][0]
            for port, x in list(zip(model.graph.input, given, strict=True))[1:]:
                is_tensor = isinstance(x, onnx.TensorProto)
                model.graph.initializer.append(
                    x if is_tensor else onnx.numpy_helper.from_array(np.asarray(x))
                )
                model.graph.initializer[-1].name = port.name
            del model.graph.input[1:]
            if "expanded" not in name:
                yield name, kiln.from_onnx(model)

    assert build_all_that_is_claimed(modules()) > 400
