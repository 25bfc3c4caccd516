"""Writes the inputs that a fuzzer starts from: python -m helpers.fuzz_seeds TARGET FOLDER."""

import contextlib
import io
import itertools
import re
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

import tensorkiln as kiln
from helpers import tiny_models
from helpers.onnx_cases import node_cases
from helpers.onnx_models import parse
from helpers.texts import VERSION_1

MOST_BYTES = 4096
SLACK_BYTES = 256
TRAILER_BYTES = 96
SCHEMAS = onnx.defs.get_all_schemas_with_history()


def with_constant_operands(case):
    """Importers read shapes, axes and the like from constants, where ONNX's tests give them as inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    return model


def with_named_sizes(original):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for port in model.graph.input[:1]:
        for axis, dimension in enumerate(port.type.tensor_type.shape.dim):
            dimension.dim_param = f"n{axis}"
    return model


def with_other_shapes(original):
    """In each version of the operator, since mutation seldom changes an opset and a rank together."""
    operator = original.graph.node[0].op_type
    versions = sorted({schema.since_version for schema in SCHEMAS if schema.name == operator})
    for version, slot in itertools.product(versions, range(len(original.graph.input))):
        declared = original.graph.input[slot].type.tensor_type
        sizes = [dimension.dim_value for dimension in declared.shape.dim]
        for shape in [], sizes[1:], [*sizes, 2], [0] * len(sizes), [*sizes[:-1], 65536]:
            model = onnx.ModelProto()
            model.CopyFrom(original)
            model.opset_import[0].version = version
            model.graph.input[slot].type.CopyFrom(
                onnx.helper.make_tensor_type_proto(declared.elem_type, shape)
            )
            yield model


def varied_cases():
    """One for each operator with each set of attributes."""
    kinds = {
        tuple((node.op_type, len(node.input), *(a.name for a in node.attribute)) for node in nodes): case
        for case in node_cases().values()
        if len(nodes := case.model.graph.node) <= 8
    }
    return kinds.values()


def onnx_models():
    for case in varied_cases():
        constant = with_constant_operands(case)
        yield from (case.model, constant, with_named_sizes(constant))
    twice = (
        '<domain: "local", opset_import: ["": 21]> Twice <a> (x) => (y) { y = Elu <alpha: float = @a> (x) }'
    )
    yield parse("(float[2] x) => (y) { y = local.Twice <a = 2.0> (x) }", functions=twice)
    sparse = parse("(float[2, 3] x) => (y) { y = Add(x, w) }")
    parts = (
        onnx.numpy_helper.from_array(np.float32([7, 8]), "w"),
        onnx.numpy_helper.from_array(np.array([1, 5])),
    )
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    yield sparse


def onnx_seeds():
    odd = (with_other_shapes(case.model) for case in varied_cases() if len(case.model.graph.node) == 1)
    return (model.SerializeToString() for model in itertools.chain(onnx_models(), *odd))


def text_seeds():
    yield VERSION_1.read_bytes()
    for model in onnx_models():
        with contextlib.suppress(kiln.ModelError):
            module = kiln.from_onnx(model)
            if len(text := str(module).encode()) <= MOST_BYTES // 4:
                yield text
                yield re.sub(rb": \w+\[[^]]*\](?= =)| @\"[^\"]*\"", b"", text)


def without_checksums(archive):
    """The fuzzer's reader takes every checksum to be 0."""
    for member in zipfile.ZipFile(io.BytesIO(archive)).infolist():
        archive = archive.replace(struct.pack("<I", member.CRC), bytes(4))
    return archive


def numpy_seeds():
    values = np.arange(6).reshape(2, 3)
    arrays = [values.astype(dtype) for dtype in tiny_models.DTYPES]
    arrays += [values.astype(">f4", order="F"), np.array(1.5), np.zeros((0, 2))]
    for array in arrays:
        for version in (1, 0), (3, 0):
            np.lib.format.write_array(file := io.BytesIO(), array, version)
            yield file.getvalue()
    for save in np.savez, np.savez_compressed:
        save(file := io.BytesIO(), a=arrays[-3], b=arrays[1])
        yield without_checksums(file.getvalue())


def artifact_seeds():
    """Programs, and one small whole file."""
    dense = kiln.from_onnx(tiny_models.dense())
    models = [
        kiln.compile(dense),
        kiln.compile(dense, target="opencl"),
        kiln.compile(kiln.partition(dense, "blas")),
        kiln.compile(VERSION_1),
        kiln.compile(node_cases()["test_nonzero_example"].model),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            model.save(path := Path(folder, "model.so"))
            whole = path.read_bytes()
            offset, size = struct.unpack_from("<2Q", whole, len(whole) - TRAILER_BYTES + 24)
            yield (program := whole[offset : offset + size])
    yield program + bytes(SLACK_BYTES) + struct.pack("<10Q", *[0, size, 0] * 3, 0) + whole[-16:]


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    seeds = {"onnx": onnx_seeds, "text": text_seeds, "numpy": numpy_seeds, "artifact": artifact_seeds}[
        target
    ]()
    for number, seed in enumerate(dict.fromkeys(seeds)):
        if len(seed) <= MOST_BYTES or target == "artifact":
            Path(folder, f"seed-{number}").write_bytes(seed)
