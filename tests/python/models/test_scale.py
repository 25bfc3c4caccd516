"""Very deep graphs, very large weights and very large tensors."""

import resource
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import tensorkiln as kiln
from benchmarks import graphs, scaling
from helpers.commands import run_kiln, run_python
from helpers.onnx_models import onnxruntime_session
from tensorkiln import ops

long = pytest.mark.long
DEPTHS = [(2000, 128), pytest.param(100_000, 1024, marks=long)]


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("kind", graphs.GRAPHS)
def test_the_graphs_compute_what_onnx_runtime_does(kind):
    model = graphs.GRAPHS[kind](60)
    feed = {"x": graphs.example_input(model)}
    np.testing.assert_array_equal(kiln.compile(model).run(feed), onnxruntime_session(model).run(None, feed))


@pytest.mark.parametrize(("nodes", "stack_kb"), DEPTHS)
@pytest.mark.parametrize("kind", ["elementwise", "views", "products"])
def test_the_command_compiles_a_deep_chain_on_a_small_stack(folder, kind, nodes, stack_kb):
    def limit_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (stack_kb << 10, stack_kb << 10))

    model = graphs.GRAPHS[kind](nodes)
    onnx.save(model, folder / "model.onnx")
    x = graphs.example_input(model)
    np.save(folder / "x.npy", x)
    for command in ("compile model.onnx", "run model.so -i x.npy -o y.npy", "inspect model.so --html"):
        run_kiln(*command.split(), cwd=folder, preexec_fn=limit_stack)
    np.testing.assert_array_equal(np.load(folder / "y.npy"), run_in_numpy(model, x))


def run_in_numpy(model, x):
    """ONNX Runtime needs too long for these."""
    values = {"x": x} | {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer
    }
    meanings = {"Add": np.add, "Abs": np.abs, "Transpose": np.transpose, "Reshape": np.reshape}
    meanings["MatMul"] = np.matmul
    for node in model.graph.node:
        values[node.output[0]] = meanings[node.op_type](*(values[name] for name in node.input))
    return values[model.graph.output[0].name]


@pytest.mark.parametrize(("nodes", "stack_kb"), DEPTHS)
def test_python_builds_and_compiles_a_deep_chain_on_a_small_thread(nodes, stack_kb):
    program = """
    import threading
    nodes, results = int(sys.argv[1]), []

    def work():
        builder = kiln.Builder()
        x = value = builder.input("x", "int64", (3,))
        for _ in range(nodes // 2):
            value = abs(value + x)
        module = kiln.parse(str(builder.finish(value)))
        feed = {"x": np.arange(3)}
        results.extend(kiln.compile(module).run(feed) + kiln.interpret(module, feed))

    threading.stack_size(int(sys.argv[2]) << 10)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    np.testing.assert_array_equal(results, [np.arange(3) * (nodes // 2 + 1)] * 2)
    """
    run_python(program, nodes, stack_kb)


def test_the_sizes_of_a_chain_of_slices_stay_short():
    def longest_line(nodes):
        return max(
            map(len, str(kiln.passes.simplify_expr(kiln.from_onnx(graphs.slices(nodes)))).splitlines())
        )

    assert longest_line(100) < 1.5 * longest_line(20)


@long
@pytest.mark.parametrize("case", scaling.CASES)
def test_ten_times_the_model_costs_about_ten_times_as_much(case):
    size = 30 if case == "weights" else 1000
    small, large = scaling.measure(case, size), scaling.measure(case, 10 * size)
    # Larger graphs miss the caches more often. A quadratic step gives a hundred.
    assert large.cpu_seconds < 20 * small.cpu_seconds
    assert large.peak_mb < 15 * small.peak_mb + 20


def check_last_weights(artifact, table_rows, expected_rows, matrix):
    assert artifact.stat().st_size > 2**32
    model = kiln.load(artifact)
    x = np.random.default_rng(2).integers(-2, 3, (1, 1024)).astype(np.float32)
    looked_up, product = model(np.array(table_rows), x)
    np.testing.assert_array_equal(looked_up, expected_rows)
    np.testing.assert_array_equal(product, x @ matrix)


# The table alone is over 4 GiB, so its last rows and all of the matrix lie beyond 32 bits.
TABLE_SHAPE = (2**20 + 100, 1024)
MARKED_ROWS = [0, 2**19, 2**20 - 1, 2**20, TABLE_SHAPE[0] - 1]


def marks_and_matrix():
    random = np.random.default_rng(0)
    return (
        random.integers(-9, 10, shape).astype(np.float32) for shape in [(len(MARKED_ROWS), 1024), (1024, 96)]
    )


@long
def test_more_than_4_gib_of_external_data(folder):
    marks, matrix = marks_and_matrix()
    data = np.memmap(folder / "weights", np.float32, "w+", shape=(TABLE_SHAPE[0] + 96, 1024))
    data[MARKED_ROWS], data[TABLE_SHAPE[0] :] = marks, matrix.reshape(96, 1024)
    del data

    def external(name, shape, offset):
        tensor = TensorProto(
            name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
        )
        for key, value in {
            "location": "weights",
            "offset": offset,
            "length": 4 * shape[0] * shape[1],
        }.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        graph (int64[n] rows, float[1, 1024] x) => (found, product) {
            found = Gather(table, rows)
            product = MatMul(x, matrix)
        }""")
    model.graph.initializer.append(external("table", TABLE_SHAPE, 0))
    model.graph.initializer.append(external("matrix", matrix.shape, 4096 * TABLE_SHAPE[0]))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    run_kiln("compile", "model.onnx", cwd=folder)
    run_kiln("verify", "model.so", cwd=folder)
    check_last_weights(folder / "model.so", MARKED_ROWS, marks, matrix)


@long
def test_more_than_4_gib_from_pytorch(folder):
    import torch

    marks, matrix = marks_and_matrix()

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            # NumPy's zeros take no memory until they are written.
            table = np.zeros(TABLE_SHAPE, np.float32)
            table[MARKED_ROWS] = marks
            self.table = torch.nn.Embedding.from_pretrained(torch.from_numpy(table))
            self.matrix = torch.nn.Parameter(torch.from_numpy(matrix))

        def forward(self, rows, x):
            return self.table(rows), x @ self.matrix

    module = kiln.from_torch(Network().eval(), (torch.tensor(MARKED_ROWS), torch.zeros(1, 1024)))
    kiln.compile(module).save(folder / "model.so")
    del module
    check_last_weights(folder / "model.so", MARKED_ROWS, marks, matrix)


# Odd sizes with more than 2**31 elements.
ROWS, COLUMNS = 65_551, 32_771


def large_bytes():
    """No two rows that are a power of two apart are equal."""
    x = np.empty((ROWS, COLUMNS), np.uint8)
    pattern = np.random.default_rng(0).integers(0, 200, (1009, COLUMNS), np.uint8)
    for first in range(0, ROWS, len(pattern)):
        x[first : first + len(pattern)] = pattern[: ROWS - first]
    x[-1, -1] = 250
    return x


def assert_equal_in_pieces(actual, expected_piece):
    for first in range(0, len(actual), 2048):
        piece = slice(first, first + 2048)
        assert np.array_equal(actual[piece], expected_piece(piece)), first


def compiled(function, **inputs):
    builder = kiln.Builder()
    return kiln.compile(
        builder.finish(function(*(builder.input(name, *type) for name, type in inputs.items())))
    )


@long
@pytest.mark.parametrize("rows", [ROWS, "rows"])
def test_more_than_two_billion_elements(rows, monkeypatch):
    monkeypatch.delenv("KILN_POISON")
    x, matrix = large_bytes(), ("uint8", (rows, COLUMNS))
    assert x.size > 2**31

    assert_equal_in_pieces(compiled(lambda x: x * 3 + 1, x=matrix)(x), lambda piece: x[piece] * 3 + 1)

    transposed = compiled(lambda x: ops.transpose(x, (1, 0)), x=matrix)(x)
    for piece in (slice(0, 64), slice(COLUMNS // 2, COLUMNS // 2 + 64), slice(-64, None)):
        assert np.array_equal(transposed[piece], x.T[piece])
    del transposed

    def reductions(x, positions):
        flat = ops.reshape(x, (-1,))
        total = ops.reduce_sum(ops.cast(flat, "int64"))
        return total, ops.arg_max(flat, 0), ops.reduce_max(x, 0), ops.gather(flat, positions)

    positions = np.array([0, 2**31 - 1, 2**31, 2**31 + 12345, x.size - 1])
    results = compiled(reductions, x=matrix, positions=("int64", (5,)))(x, positions)
    expected = x.sum(dtype=np.int64), x.size - 1, x.max(0), x.reshape(-1)[positions]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@long
def test_products_that_write_and_read_more_than_two_billion_elements(monkeypatch):
    monkeypatch.delenv("KILN_POISON")
    random = np.random.default_rng(0)
    a, b, c = (
        random.integers(-2, 3, shape).astype(np.float32) for shape in [(ROWS, 3), (3, COLUMNS), (COLUMNS, 2)]
    )
    wide = compiled(lambda a: a @ b, a=("float32", a.shape))(a)
    assert wide.size > 2**31
    assert_equal_in_pieces(wide, lambda piece: a[piece] @ b)
    np.testing.assert_array_equal(compiled(lambda x: x @ c, x=("float32", wide.shape))(wide), a @ (b @ c))
