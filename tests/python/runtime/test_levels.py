"""cpu:any: every level gives right answers, from one copy of the weights."""

import ctypes
import functools
import json
import pickle

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers import schedule_cases, stateful, tiny_models
from helpers.commands import run_kiln
from helpers.emulation import needs_qemu, on_x86_64, run_emulated
from helpers.onnx_models import assert_matches
from helpers.paths import BUILD
from helpers.sampling import seeds
from helpers.schedule_check import assert_close, can_run, draw, inspect, reference
from helpers.threads import assert_same_bits
from tensorkiln import ops

pytestmark = on_x86_64

CPUS = {
    "avx512-vnni": "cascadelake",
    "avx512": "skylake-avx512",
    "avx2-vnni": "alderlake",
    "avx2": "skylake",
    "baseline": "x86-64",
}
PLAIN_LEVELS = ("avx512", "avx2", "baseline")


def noise(*shape, dtype="float32"):
    return (np.random.default_rng(shape).normal(size=shape) / np.sqrt(max(shape))).astype(dtype)


def runnable(levels):
    return [level for level in levels if has_level(level)]


def has_level(level):
    return can_run(f"cpu:{CPUS[level]}")


def language(dtype="float32"):
    """A table that is looked up and multiplied, columns that fill no vector, and uneven stretches."""
    b = kiln.Builder()
    table = b.constant(noise(301, 264, dtype=dtype))
    hidden = ops.relu(table[b.input("ids", "int64", (24,))] @ noise(264, 203, dtype=dtype))
    logits = hidden @ noise(203, 264, dtype=dtype) @ table.T
    return b.finish(logits * 1000), {"ids": np.arange(24) * 12}


def images():
    """Levels differ in which of these they take by Winograd's method, which reads the weights unpacked."""
    b = kiln.Builder()
    y = b.input("x", "float32", (1, 8, 28, 28))
    for channels, columns, stride in [(8, 64, 1), (64, 64, 1), (64, 128, 4), (128, 128, 1)]:
        y = ops.relu(ops.conv(y, noise(columns, channels, 3, 3), strides=stride, padding=1))
    return b.finish(y), {"x": noise(1, 8, 28, 28)}


def integers():
    random = np.random.default_rng(0)
    model = tiny_models.make_model(
        [onnx.helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        [tiny_models.port("x", (20, 301), "uint8")],
        [tiny_models.port("y", (20, 203), "int32")],
        [onnx.numpy_helper.from_array(random.integers(-128, 128, (301, 203), np.int8), "w")],
    )
    return kiln.from_onnx(model), {"x": random.integers(0, 256, (20, 301), np.uint8)}


def packed():
    module, feed = language()
    return kiln.quantize(module, weights="int4"), feed


# The model, its precision, and its tolerance beside the evaluator.
MODELS = {
    "floats": (language, "highest", 0),
    "images": (images, "highest", 0),
    "images in 16 bits": (images, "high", 4e-3),
    "rounded floats": (language, "high", 4e-3),
    "float16": (lambda: language("float16"), "highest", 4e-3),
    "integers": (integers, "highest", 0),
    "packed": (packed, "highest", 2e-2),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def build(name):
        make, precision, _ = MODELS[name]
        module, feed = make()
        path = tmp_path_factory.mktemp("levels") / "model.so"
        kiln.compile(module, target="cpu:any", precision=precision).save(path)
        return path, module, feed, kiln.interpret(module, feed)

    return build


@pytest.mark.parametrize("name", MODELS)
def test_every_level_is_right_and_saves_the_file_that_it_came_from(name, built, tmp_path):
    path, _, feed, expected = built(name)
    contents = path.read_bytes()
    levels = kiln.load(path).levels
    assert levels == (PLAIN_LEVELS if name in ("floats", "images") else tuple(CPUS))
    assert kiln.load(path).level == runnable(levels)[0]
    for level in runnable(levels):
        model, sharing = (kiln.load(path, level=level, share_weights=shares) for shares in (False, True))
        assert model.level == level
        outputs = model.run(feed)
        assert_close(outputs, expected, level, MODELS[name][2])
        for loaded in (model, sharing):
            loaded.save(tmp_path / "saved.so")
            assert (tmp_path / "saved.so").read_bytes() == path.read_bytes() == contents
            copy = pickle.loads(pickle.dumps(loaded))
            assert copy.level == level
            for same in (loaded, copy):
                assert_same_bits(same.run(feed), outputs, level)


@pytest.mark.parametrize("name", MODELS)
def test_the_weights_are_stored_once(name, built, tmp_path):
    path, module, _, _ = built(name)
    kiln.compile(module, target="cpu:cascadelake", precision=MODELS[name][1]).save(tmp_path / "native.so")
    report = inspect(path)
    assert report["bytes"]["weights"] <= 1.03 * inspect(tmp_path / "native.so")["bytes"]["weights"]
    assert report["format_version"] == 2
    assert (report["target"]["levels"][-1]["repacked_bytes"] > 0) == (name != "packed")


@pytest.mark.parametrize("name", ["floats", "integers"])
def test_a_level_has_the_kernels_of_a_build_for_its_cpu(name, built, tmp_path):
    path, module, _, _ = built(name)
    for level in kiln.load(path).levels:
        kiln.compile(module, target=f"cpu:{CPUS[level]}").save(tmp_path / "native.so")
        native = inspect(tmp_path / "native.so")
        report = json.loads(run_kiln("inspect", path, "--level", level, "--json").stdout)
        assert report["kernels"] == native["kernels"]
        assert report["target"]["features"] == native["target"]["features"]


@seeds(2)
@pytest.mark.parametrize("case", ["matmul", "einsum", "convolution", "transposed_convolution", "winograd"])
def test_random_products(case, seed, tmp_path):
    graph = draw(getattr(schedule_cases, case), seed)
    model = graph.model()
    kiln.compile(model, target="cpu:any").save(tmp_path / "model.so")
    expect = reference(model)
    for level in runnable(PLAIN_LEVELS):
        loaded = kiln.load(tmp_path / "model.so", level=level)
        for feed in graph.feeds():
            assert_close(loaded.run(feed), expect(feed), level)


@needs_qemu
@pytest.mark.parametrize("name", ["floats", "float16", "integers", "packed"])
@pytest.mark.parametrize(("cpu", "level"), [("Haswell", "avx2"), ("qemu64", "baseline")])
def test_an_older_cpu_chooses_its_level(name, cpu, level, built, tmp_path):
    path, _, feed, _ = built(name)
    np.savez(tmp_path / "inputs.npz", **feed)
    run_emulated(cpu, "run", path, "-i", tmp_path / "inputs.npz", "-o", tmp_path / "y.npy", "--threads", "1")
    assert_same_bits([np.load(tmp_path / "y.npy")], kiln.load(path, level=level).run(feed), level)


@needs_qemu
def test_a_level_that_the_cpu_lacks_is_refused(built):
    path = built("integers")[0]
    assert json.loads(run_emulated("Haswell", "inspect", path, "--json").stdout)["target"]["level"] == "avx2"
    assert '"avxvnni"' in run_emulated("Haswell", "run", path, "--level", "avx2-vnni", status=1).stderr


def test_the_environment_forces_a_level_unless_an_argument_does(built, monkeypatch):
    path, module, feed, expected = built("floats")
    monkeypatch.setenv("KILN_CPU_LEVEL", "baseline")
    fresh = kiln.compile(module, target="cpu:any")
    assert_close(fresh.run(feed), expected)
    assert fresh.level == kiln.load(path).level == "baseline"
    assert kiln.compile(tiny_models.dense()).level is None
    stored = pickle.dumps(fresh)
    monkeypatch.setenv("KILN_CPU_LEVEL", "avx3")
    assert kiln.load(path, level="baseline").level == "baseline"
    with pytest.raises(kiln.InputError, match="KILN_CPU_LEVEL must be one of avx512, avx2, baseline"):
        kiln.load(path)
    monkeypatch.delenv("KILN_CPU_LEVEL")
    assert pickle.loads(stored).level == runnable(PLAIN_LEVELS)[0]


def test_wrong_levels(built, tmp_path):
    path = built("floats")[0]
    for level in ("avx3", 3, "avx2\0"):
        with pytest.raises(kiln.InputError, match="level must be"):
            kiln.load(path, level=level)
    kiln.compile(tiny_models.dense()).save(tmp_path / "native.so")
    with pytest.raises(kiln.InputError, match='only on a model compiled for "cpu:any"'):
        kiln.load(tmp_path / "native.so", level="avx2")


def test_the_command_forces_a_level(built, tmp_path):
    path, module, _, _ = built("integers")
    assert "avx512-vnni avx512 avx2-vnni avx2 baseline" in run_kiln("inspect", path).stdout
    options = "--level", "baseline", "--json"
    assert (
        json.loads(run_kiln("bench", path, "--runs", "1", "--profile", *options).stdout)["level"]
        == "baseline"
    )
    module.save(tmp_path / "model.kiln")
    run_kiln("verify", path, tmp_path / "model.kiln", *options)
    # Floats do not use VNNI, so the level without it stands in.
    report = json.loads(run_kiln("inspect", built("floats")[0], "--level", "avx2-vnni", "--json").stdout)
    assert report["target"]["level"] == "avx2"


def test_c_forces_a_level(built):
    library, model = ctypes.CDLL(str(BUILD / "libkiln_runtime.so")), ctypes.c_void_p()
    library.kiln_model_level.restype = ctypes.c_char_p
    load = functools.partial(library.kiln_model_load_at_level, bytes(built("floats")[0]), 1, 0, 0)
    assert load(b"avx3", ctypes.byref(model)) == 2
    assert library.kiln_model_level(model) is None
    for level, expected in [(b"baseline", "baseline"), (None, runnable(PLAIN_LEVELS)[0])]:
        assert load(level, ctypes.byref(model)) == 0
        assert library.kiln_model_level(model).decode() == expected
        library.kiln_model_free(model)


def test_state(tmp_path):
    case = stateful.CASES["attention"]
    case.compile(target="cpu:any").save(tmp_path / "model.so")
    results = []
    for model in [
        case.compile(),
        *(kiln.load(tmp_path / "model.so", level=x) for x in runnable(PLAIN_LEVELS)),
    ]:
        state = model.new_state()
        results.append([model.run(case.inputs(step, 3), state=state)[0] for step in range(3)])
    for result in results[1:]:
        assert_close(result, results[0])


def test_a_region_and_a_default_beside_repacked_weights(tmp_path):
    """The region reads a matrix in the panels that a kernel reads too. Metadata is stored once."""
    shared, bias = noise(64, 200), noise(200)
    b = kiln.Builder()
    x, weights = b.input("x", "float32", (8, 64)), b.constant(shared)
    module = b.finish([x @ weights + b.input("bias", "float32", (200,)), (x * 2) @ weights])
    words = np.random.default_rng(0).bytes(500_000).hex()
    module = kiln.partition(
        module.replace(defaults={"bias": bias}, metadata={"words": words}), "only_after_mul"
    )
    kiln.compile(module, target="cpu:any").save(tmp_path / "model.so")
    report = inspect(tmp_path / "model.so")
    assert len(report["regions"]) == 1
    assert report["bytes"]["weights"] < 1.2 * shared.nbytes
    assert report["bytes"]["program"] < 1.1 * len(words)
    for level in runnable(PLAIN_LEVELS):
        model = kiln.load(tmp_path / "model.so", level=level)
        assert model.metadata == {"words": words}
        assert_matches(model(noise(8, 64)), [noise(8, 64) @ shared + bias, 2 * noise(8, 64) @ shared])


@kiln.register_backend
class OnlyAfterMul(kiln.Backend):
    name = "only_after_mul"

    def claims(self, node):
        return node.operator == "matmul" and node.inputs[0].producer is not None

    def compile(self, region):
        product = next(node for node in region.walk() if node.operator == "matmul")
        return b"payload", [product.inputs[1].constant]

    def load(self, payload, constants, device):
        assert payload == b"payload"

        def run(call):
            call.output(0, (8, 200))[...] = call.inputs[0] @ constants[0]

        return run


def test_records_apply_to_the_levels_of_their_vector_width(tmp_path):
    source, records = tmp_path / "model.kiln", tmp_path / "records.json"
    language()[0].save(source)
    options = "compile", source, "-o", tmp_path / "model.so", "--target", "cpu:any"
    run_kiln(*options, "--dump", tmp_path)

    def kernels():
        return [
            run_kiln("inspect", tmp_path / "model.so", "--level", x).stdout.split("launches")[1]
            for x in PLAIN_LEVELS
        ]

    before = kernels()
    decisions = [line.split("\t") for line in (tmp_path / "avx2" / "decisions.txt").read_text().splitlines()]
    header = {"format": "tensorkiln-records", "version": 1, "cpu": "znver3", "threads": 1, "tried": {}}
    records.write_text(json.dumps(header | {"chosen": {line[0]: line[2] for line in decisions}}))
    run_kiln(*options, "--records", records)
    assert [old == new for old, new in zip(before, kernels(), strict=True)] == [True, False, True]
