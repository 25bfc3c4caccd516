"""A damaged model is imported or refused with a ModelError. It never crashes or hangs."""

import contextlib

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers.onnx_cases import node_cases

ODD_INTEGERS = [0, 1, -1, 2, -2, 7, 2**31, 2**48, 2**63 - 1, -(2**63)]


def one_model_of_each_operator():
    graphs = {case.model.graph.node[-1].op_type: case.model for case in node_cases().values()}
    singles = [case.model for case in node_cases().values() if len(case.model.graph.node) == 1]
    return graphs | {model.graph.node[0].op_type: model for model in singles}


MODELS = one_model_of_each_operator()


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


@pytest.mark.parametrize("operator", sorted(name for name, model in MODELS.items() if model.graph.input))
def test_wrong_operands_and_attributes(operator):
    rng = np.random.default_rng(list(operator.encode()))
    for _ in range(40):
        model = onnx.ModelProto()
        model.CopyFrom(MODELS[operator])
        for _ in range(rng.integers(1, 3)):
            change_a_field(model, rng)
        with contextlib.suppress(kiln.ModelError):
            assert isinstance(kiln.from_onnx(model), kiln.Module)


@pytest.mark.parametrize("operator", ["Loop", "Conv", "Constant"])
def test_cut_and_corrupt_files(operator):
    whole = MODELS[operator].SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(kiln.ModelError):
            kiln.from_onnx(whole[:length])
    rng = np.random.default_rng(0)
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        with contextlib.suppress(kiln.ModelError):
            assert isinstance(kiln.from_onnx(damaged), kiln.Module)
