"""The limits of docs/files.md. A small file that asks for too much is refused with little memory and time."""

import io
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorkiln as kiln
from helpers import tiny_models
from helpers.commands import COMMAND
from helpers.onnx_models import make_model, parse
from helpers.tiny_models import port

MEMORY_CAP = 400 * 2**20
CPU_SECONDS_CAP = 10


def refusal(*arguments):
    capped = ["prlimit", f"--as={MEMORY_CAP}", f"--cpu={CPU_SECONDS_CAP}", COMMAND, *arguments]
    result = subprocess.run(capped, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1, result.stderr
    return result.stderr


def field(number, payload):
    """Protocol Buffers' own writer refuses to nest deeply."""
    length, encoded = len(payload), bytearray([number << 3 | 2])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes(encoded) + bytes([length]) + payload


def model_around(graph):
    return field(7, graph) + field(8, helper.make_opsetid("", 21).SerializeToString())


def nested_ifs(depth):
    def output(level):
        return field(12, field(1, b"y%d" % level))

    def leaf(level):
        return field(1, helper.make_node("Neg", ["c_"], [f"y{level}"]).SerializeToString()) + output(level)

    graph = leaf(0)
    for level in range(1, depth + 1):
        branches = {b"then_branch": graph, b"else_branch": leaf(0)}
        node = helper.make_node("If", ["c"], [f"y{level}"]).SerializeToString()
        node += b"".join(field(5, field(1, name) + field(6, branch)) for name, branch in branches.items())
        graph = field(1, node) + output(level)
    ports = port("c", [], "bool"), port("c_", [])
    return model_around(graph + b"".join(field(11, each.SerializeToString()) for each in ports))


def calling(bodies):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = "\n".join(f"{header} F{i} (x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return parse("(float[2] x) => (y) { y = local.F0(x) }", functions=functions).SerializeToString()


def doubling_functions(count):
    return calling([*(f"a = local.F{i + 1}(x) y = local.F{i + 1}(a)" for i in range(count)), "y = Neg(x)"])


def negation_of(shape):
    return make_model([helper.make_node("Neg", ["x"], ["y"])], [port("x", shape)], {}).SerializeToString()


def with_weights(tensor):
    model = make_model([helper.make_node("Neg", ["w"], ["y"])], [], {})
    is_dense = isinstance(tensor, TensorProto)
    (model.graph.initializer if is_dense else model.graph.sparse_initializer).append(tensor)
    return model.SerializeToString()


def sparse(count):
    parts = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.array([0]))
    return with_weights(helper.make_sparse_tensor(*parts, [count]))


def expansion_to(shape):
    text = f"(float x) => (y) <int64[{len(shape)}] s = {{{str(shape)[1:-1]}}}> {{ y = Expand(x, s) }}"
    return parse(text).SerializeToString()


def with_list(operator, length, *operands, outputs=1, **attributes):
    node = helper.make_node(operator, [*operands, "list"], [f"y{i}" for i in range(outputs)], **attributes)
    ports = port("x", [1, 1, "n"]), port("i", [1, 1, "n"], "int64"), port("list", [length], "int64")
    return make_model([node], ports, {}).SerializeToString()


def chain(first, step, count):
    steps = "".join(f"%v{i + 1} = {step.replace('%v', f'%v{i}')}\n" for i in range(count))
    return f"module(%v0: {first}) {{ {steps} return %v{count} }}".encode()


MODELS = {
    "nesting": (lambda: nested_ifs(2000), "more than 48 deep"),
    "recursion": (lambda: calling(["y = local.F0(x)"]), "more than 48 deep"),
    "doubling functions": (lambda: doubling_functions(40), "more than 2000000 nodes"),
    "empty nodes": (lambda: model_around(field(1, b"") * 4_000_000), "the limit is 2000000"),
    "rank": (lambda: negation_of([1] * 33), "33 axes"),
    "computed rank": (lambda: expansion_to([1] * 33), "33 axes"),
    "list for a shape": (lambda: with_list("ConstantOfShape", 65536), "the limit is 64"),
    "list to expand to": (lambda: with_list("Expand", 65536, "x"), "the limit is 64"),
    "list to unpool to": (
        lambda: with_list("MaxUnpool", 1024, "x", "i", kernel_shape=[2]),
        "the limit is 64",
    ),
    "list of parts": (lambda: with_list("Split", 65536, "x", outputs=2), "2 outputs, but a list of 65536"),
    "varying parts": (lambda: with_list("Split", 1025, "x", outputs=1025, axis=2), "the limit is 1024"),
    "input size": (lambda: negation_of([2**24, 2**24, 2]), "too large to exist"),
    "computed size": (lambda: expansion_to([2**24, 2**24, 2]), "too large to exist"),
    "false size": (lambda: with_weights(TensorProto(name="w", data_type=1, dims=[2**40])), "but holds 0"),
    "sparse size": (lambda: sparse(2**40), "sparse tensors past"),
    "sparse size above the cap": (lambda: sparse(2**28), "out of memory"),
    "text nesting": (
        lambda: b"module() {" + b"region() block() {" * 9999 + b"}" * 10_000,
        "more than 256 deep",
    ),
    "text rank": (lambda: chain("f32[]", f"reshape(%v) shape={[1] * 65}", 1), "at most 64 dimensions"),
    "text size": (lambda: chain("f32[1]", "concat(%v, %v) axis=0", 49), "too large to exist"),
    "text false size": (lambda: b"module() { return f32[1099511627776]{1} }", "elements, not 1"),
}


@pytest.mark.parametrize(("make", "message"), MODELS.values(), ids=MODELS)
def test_models_beyond_the_limits(tmp_path, make, message):
    (tmp_path / "model").write_bytes(make())
    assert message in refusal("opt", tmp_path / "model")


def test_models_at_the_limits():
    for model in nested_ifs(48), doubling_functions(8), negation_of([1] * 32), negation_of([2**24, 2**24]):
        module = kiln.from_onnx(model)
        assert kiln.parse(str(module)) == module


def test_a_split_by_constants_has_no_limit():
    node = helper.make_node("Split", ["x", "sizes"], [f"y{i}" for i in range(2000)])
    model = make_model([node], [port("x", [4000])], {"sizes": np.full(2000, 2)})
    assert str(kiln.from_onnx(model)).count("slice(") == 2000


def test_weights_may_lie_beyond_4_gib(tmp_path):
    count = 2**31 + 1
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    model = parse(
        f"() => (y) <int64[1] from = {{-1}}, int64[1] to = {{{count}}}> {{ y = Slice(w, from, to) }}"
    )
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    weights.external_data.add(key="location", value="w.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert kiln.interpret(kiln.from_onnx(tmp_path / "model.onnx"), {})[0].tolist() == [7]


def npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_2_0(file := io.BytesIO(), header)
    return file.getvalue()


def deflated_zeros(header, mebibytes):
    """After a full flush, the same bytes pack alike, so they are packed only once."""
    packer = zlib.compressobj(wbits=-15)
    start, piece = (
        packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in (header, bytes(2**20))
    )
    return start + piece * mebibytes + packer.flush(), len(header) + mebibytes * 2**20


def archive(packed, size, names=("x",), crc=0):
    """Each name refers to the one deflated member."""
    member = struct.pack("<5H3I2H", 20, 0, zipfile.ZIP_DEFLATED, 0, 0, crc, len(packed), size, 5, 0)
    local = b"PK\3\4" + member + b"x.npy" + packed
    entries = b"".join(b"PK\1\2\0\0" + member + bytes(14) + f"{name}.npy".encode() for name in names)
    return (
        local
        + entries
        + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, *[len(names)] * 2, len(entries), len(local), 0)
    )


def shared_members():
    header = npy_header((2**21,))
    return archive(*deflated_zeros(header, 8), "abcdefgh", zlib.crc32(header + bytes(2**23)))


ARRAYS = {
    "rank": (lambda: npy_header((1,) * 65) + bytes(4), "65 axes"),
    "false size": (lambda: npy_header((2**40, 4)), "cut short"),
    "header": (lambda: archive(*deflated_zeros(b"\x93NUMPY\2\0\0\0\0\x40", 1024)), "the limit is 65535"),
    "longer than its shape": (
        lambda: archive(*deflated_zeros(npy_header((1, 4)), 1024)),
        "longer than its shape",
    ),
    "false member size": (
        lambda: archive(deflated_zeros(npy_header((2**28,)), 0)[0], 2**30 + 128),
        "damaged",
    ),
    "above the cap": (lambda: archive(*deflated_zeros(npy_header((2**28,)), 1024)), "out of memory"),
    "shared members": (shared_members, "damaged"),
}


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    kiln.compile(tiny_models.dense()).save(path := tmp_path_factory.mktemp("limits") / "model.so")
    return path


@pytest.mark.parametrize(("make", "message"), ARRAYS.values(), ids=ARRAYS)
def test_arrays_beyond_the_limits(tmp_path, artifact, make, message):
    (tmp_path / "arrays").write_bytes(make())
    assert message in refusal("run", artifact, "--threads", "1", "-i", tmp_path / "arrays")
