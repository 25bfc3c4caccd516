"""A damaged model is refused with a ModelError, or else compiles to code that agrees with the evaluator.

Nothing crashes or hangs. Every damaged model is imported, and a sample of those that pass is compiled.
"""

import contextlib
import math

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers.onnx_cases import node_cases
from helpers.onnx_models import assert_matches
from helpers.sampling import drawn_or_long
from helpers.schedule_check import fenced

ODD_INTEGERS = [0, 1, -1, 2, -2, 7, 2**31, 2**48, 2**63 - 1, -(2**63)]


def one_model_of_each_operator():
    graphs = {case.model.graph.node[-1].op_type: case.model for case in node_cases().values()}
    singles = [case.model for case in node_cases().values() if len(case.model.graph.node) == 1]
    return graphs | {model.graph.node[0].op_type: model for model in singles}


MODELS = one_model_of_each_operator()
WITH_INPUTS = sorted(name for name, model in MODELS.items() if model.graph.input)


def change_a_field(model, rng):
    node = model.graph.node[-1]
    port = model.graph.input[rng.integers(len(model.graph.input))].type.tensor_type
    odd = ODD_INTEGERS[rng.integers(len(ODD_INTEGERS))]
    match rng.integers(7):
        case 0 if port.shape.dim:
            port.shape.dim.pop()
        case 1:
            port.shape.dim.add(dim_value=2)
        case 2 if port.shape.dim:
            port.shape.dim[rng.integers(len(port.shape.dim))].dim_value = odd
        case 3:
            port.elem_type = rng.integers(1, 14)
        case 4 if node.input:
            node.input[rng.integers(len(node.input))] = ""
        case _ if node.attribute:
            attribute = node.attribute[rng.integers(len(node.attribute))]
            attribute.ints[-1:] = [odd] * rng.integers(3) if attribute.ints else []
            if attribute.HasField("i"):
                attribute.i = odd


def imported(sources):
    """The different modules that come of these."""
    modules = {}
    for source in sources:
        with contextlib.suppress(kiln.ModelError):
            module = kiln.from_onnx(source)
            modules[str(module)] = module
    return list(modules.values())


def with_wrong_fields(operator):
    rng = np.random.default_rng(list(operator.encode()))
    for _ in range(40):
        model = onnx.ModelProto()
        model.CopyFrom(MODELS[operator])
        for _ in range(rng.integers(1, 3)):
            change_a_field(model, rng)
        yield model


def with_wrong_bytes(operator):
    whole, rng = MODELS[operator].SerializeToString(), np.random.default_rng(0)
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        yield damaged


def is_quick_to_run(module):
    """Damage may leave a valid model that asks for terabytes, or whose loop never ends."""
    nodes = list(module.walk())
    values = [*module.main.parameters, *(value for node in nodes for value in node.outputs)]
    shapes = [value.shape for value in values if isinstance(value.type, kiln.Type)]
    sizes = [[size for size in shape if isinstance(size, int) and size] for shape in shapes]
    return all(math.prod(each) <= 2**20 for each in sizes) and all(node.operator != "loop" for node in nodes)


def small_inputs(module):
    rng = np.random.default_rng(0)
    return {
        x.name: rng.uniform(0.5, 3, [n if isinstance(n, int) else 2 for n in x.shape]).astype(x.dtype)
        for x in module.main.parameters
    }


def check_compiled(module):
    model = kiln.compile(module)
    if not is_quick_to_run(module):
        return
    feed = small_inputs(module)
    guarded = {name: fenced(x, at_end=True) for name, x in feed.items()}
    try:
        expected = kiln.interpret(module, feed)
    except kiln.InputError:
        with pytest.raises(kiln.InputError):
            model.run(guarded)
    else:
        assert_matches(model.run(guarded), expected, str(module))


@pytest.mark.parametrize("operator", WITH_INPUTS)
def test_wrong_fields_are_imported_or_refused(operator):
    assert all(isinstance(module, kiln.Module) for module in imported(with_wrong_fields(operator)))


@pytest.mark.parametrize("operator", drawn_or_long(WITH_INPUTS, one_in=12))
def test_wrong_fields_compile(operator):
    for module in imported(with_wrong_fields(operator)):
        check_compiled(module)


@pytest.mark.parametrize("operator", ["Loop", "Conv", "Constant"])
def test_cut_files_are_refused(operator):
    whole = MODELS[operator].SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(kiln.ModelError):
            kiln.from_onnx(whole[:length])


@pytest.mark.parametrize("part", drawn_or_long([str(i) for i in range(8)], one_in=8))
@pytest.mark.parametrize("operator", ["Loop", "Conv", "Constant"])
def test_wrong_bytes_compile(operator, part):
    modules = imported(with_wrong_bytes(operator))
    assert modules
    for module in modules[int(part) :: 8]:
        check_compiled(module)
