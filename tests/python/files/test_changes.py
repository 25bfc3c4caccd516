"""Nothing depends on a file once it has been read, and no save loses a file."""

import os
import pickle
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.commands import COMMAND, PYTHON_ENVIRONMENT, python_command, run_kiln, run_python
from helpers.paths import DATA
from helpers.tiny_models import assert_matches, dense_reference

# Several huge pages, so that threads share the reading.
SHAPE = (1024, 2600)
OLD, NEW = (np.random.default_rng(seed).normal(size=SHAPE).astype(np.float32) for seed in (1, 2))
X = np.random.default_rng(3).normal(size=(2, SHAPE[0])).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifacts")
    for name, weights in ("old.so", OLD), ("new.so", NEW):
        kiln.compile(tiny_models.dense(weights)).save(folder / name)
    return folder / "old.so", folder / "new.so"


def save_onnx(path, weights=tiny_models.WEIGHTS, data=None):
    options = {"save_as_external_data": True, "location": data, "size_threshold": 0} if data else {}
    onnx.save(tiny_models.dense(weights), path, **options)


def write_into(path, contents):
    with open(path, "r+b") as file:
        file.write(contents)


def flip_a_weight(contents, position):
    changed = bytearray(contents)
    offset, size = (int.from_bytes(contents[at : at + 8], "little") for at in (-48, -40))
    changed[offset + position % size] ^= 1
    return bytes(changed)


MISHAPS = {
    "cp": lambda path, other: shutil.copyfile(other, path),
    "written into": lambda path, other: write_into(path, Path(other).read_bytes()),
    "cut short": lambda path, other: os.truncate(path, 0),
    "deleted": lambda path, other: os.unlink(path),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_loaded_model_does_not_depend_on_its_file(artifacts, mishap):
    old, new = artifacts
    model = kiln.load(shutil.copy(old, "model.so"))
    MISHAPS[mishap]("model.so", new)
    assert_matches(model(X), dense_reference(X, OLD))
    assert_matches(pickle.loads(pickle.dumps(model))(X), dense_reference(X, OLD))
    model.save("saved.so")
    assert Path("saved.so").read_bytes() == old.read_bytes()


@pytest.mark.parametrize("target", ["opencl", "blas"])
def test_nor_do_devices_and_back_ends(target):
    module = kiln.from_onnx(tiny_models.dense())
    compiled = (
        kiln.compile(kiln.partition(module, "blas"))
        if target == "blas"
        else kiln.compile(module, target=target)
    )
    compiled.save("model.so")
    model, x = kiln.load("model.so"), tiny_models.dense_input()
    write_into("model.so", bytes(os.path.getsize("model.so")))
    assert_matches(model(x), dense_reference(x))
    assert_matches(compiled(x), dense_reference(x))


@pytest.mark.parametrize("position", [0, 2**21 - 1, 5_000_003, -1])
def test_one_flipped_bit_among_the_weights_is_refused(artifacts, position):
    good = artifacts[0].read_bytes()
    Path("model.so").write_bytes(bad := flip_a_weight(good, position))
    for options in {"threads": 1}, {"threads": 3}, {"share_weights": True}:
        with pytest.raises(kiln.ArtifactError, match="checksum of its weights"):
            kiln.load("model.so", **options)
    with pytest.raises(kiln.ArtifactError, match="checksum of its weights"):
        pickle.loads(pickle.dumps(kiln.load(artifacts[0])).replace(good, bad))
    for command in "run", "bench", "verify":
        assert "checksum of its weights" in run_kiln(command, "model.so", status=1).stderr


def test_weights_are_shared_only_on_request(artifacts):
    path = os.path.realpath(shutil.copy(artifacts[0], "model.so"))
    private = kiln.load(path)
    assert path not in Path("/proc/self/maps").read_text()
    shared = kiln.load(path, share_weights=True)
    assert path in Path("/proc/self/maps").read_text()
    assert np.array_equal(shared(X), private(X))
    write_into(path, flip_a_weight(artifacts[0].read_bytes(), 7))
    with pytest.raises(kiln.ArtifactError, match="checksum of its weights"):
        shared.save("saved.so")


def outcomes_while_overwritten(path, versions, attempt):
    """What `attempt` gives while `cp` keeps putting one version after another at `path`."""
    stop = threading.Event()

    def overwrite():
        while not stop.is_set():
            for version in versions:
                shutil.copyfile(version, path)
                stop.wait(0.01)

    (writer := threading.Thread(target=overwrite)).start()
    outcomes = []
    try:
        for _ in range(20):
            try:
                outcomes.append(attempt())
            except (kiln.ArtifactError, kiln.InputError, kiln.ModelError):
                continue
    finally:
        stop.set()
        writer.join()
    return [*outcomes, attempt()]


def assert_old_or_new(results):
    for result in results:
        assert any(np.allclose(result, dense_reference(X, weights), atol=1e-2) for weights in (OLD, NEW))


def test_a_load_during_cp_gives_one_version_or_an_error(artifacts):
    assert_old_or_new(outcomes_while_overwritten("model.so", artifacts, lambda: kiln.load("model.so")(X)))


def test_an_import_during_cp_gives_one_version_or_an_error():
    save_onnx("model.onnx", OLD, "model.data")
    for name, weights in ("old", OLD), ("new", NEW):
        weights.tofile(name)
    modules = outcomes_while_overwritten("model.data", ["old", "new"], lambda: kiln.from_onnx("model.onnx"))
    assert_old_or_new(kiln.interpret(module, {"x": X})[0] for module in set(modules))


@pytest.mark.parametrize("mishap", ["written into", "cut short"])
@pytest.mark.parametrize("data", [None, "model.data"])
def test_a_compile_uses_the_weights_that_were_imported(mishap, data):
    os.mkdir("other")
    save_onnx("other/model.onnx", NEW, data)
    save_onnx("model.onnx", OLD, data)
    victim = data or "model.onnx"
    module = kiln.from_onnx("model.onnx")
    during = kiln.compile("model.onnx", instrument=lambda _: MISHAPS[mishap](victim, f"other/{victim}"))
    for model in during, kiln.compile(module):
        assert_matches(model(X), dense_reference(X, OLD))


def test_a_model_may_have_more_files_than_a_process_may_open():
    names = [f"w{i}" for i in range(100)]
    weights = [onnx.numpy_helper.from_array(np.float32([i]), name) for i, name in enumerate(names)]
    total = onnx.helper.make_node("Sum", names, ["y"])
    model = tiny_models.make_model([total], [], [tiny_models.port("y", [1])], weights)
    onnx.save(
        model, "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0
    )
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        print(kiln.interpret(kiln.from_onnx("model.onnx"), {})[0][0])
    """
    assert float(run_python(program)) == sum(range(100))


def contents_of_folder():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "compile model.onnx -o model.data",
        "compile model.onnx -o symbolic",
        "compile model.onnx -o hard",
        "compile model.onnx -o unused.data",
        "compile model.onnx -o records.json --records records.json",
        "compile model.onnx --dump listings",
        "compile named.onnx",
        "opt model.onnx -o model.data",
        "tune model.onnx -o hard",
        "run artifact.npz -o artifact.npz",
        "run model.so -i x.npy -o x.npy",
        "run model.so -i x=x.npy -o same.npz",
        "bench model.so -i x.npy --trace x.npy",
        "inspect model.so --html artifact.npz",
    ],
)
def test_no_command_replaces_a_file_that_it_is_given(command):
    model = tiny_models.dense()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3), "unused"))
    for tensor, location in zip(model.graph.initializer, ["model.data", "unused.data"], strict=True):
        onnx.external_data_helper.set_external_data(tensor, location)
    onnx.save(model, "model.onnx")
    save_onnx("named.onnx", data="named.so")
    kiln.compile("model.onnx").save("model.so")
    np.save("x.npy", tiny_models.dense_input())
    Path("records.json").write_text("{}")
    os.mkdir("listings")
    os.link("model.data", "hard")
    os.link("model.so", "artifact.npz")
    for link, target in (
        ("symbolic", "model.data"),
        ("same.npz", "x.npy"),
        ("listings/imported.graph", "../hard"),
    ):
        os.symlink(target, link)
    before = contents_of_folder()
    assert "would replace" in run_kiln(*command.split(), status=1 if "--dump" in command else 2).stderr
    assert contents_of_folder() == before


def test_no_save_replaces_a_file_that_the_model_was_read_from():
    save_onnx("model.onnx", np.tile(tiny_models.WEIGHTS, 100), "out.onnx.data")
    os.symlink("out.onnx.data", "link")
    module, before = kiln.passes.fold_constant(kiln.from_onnx("model.onnx")), contents_of_folder()
    model = kiln.compile(module)
    saves = [
        (save, path) for save in (model.save, module.save) for path in ("model.onnx", "out.onnx.data", "link")
    ]
    saves += [(lambda path: kiln.to_onnx(module, path), "link")]
    saves += [(lambda path: kiln.to_onnx(module, path, external_data=True), "out.onnx")]
    for save, path in saves:
        with pytest.raises(kiln.ArtifactError, match="would replace"):
            save(path)
    assert contents_of_folder() == before


def test_a_module_remembers_the_files_of_those_that_it_includes():
    save_onnx("model.onnx")
    b, before = kiln.Builder(), contents_of_folder()
    module = b.finish(b.include(kiln.from_onnx("model.onnx"), b.input("x", "float32", [2, 4])))
    for save in module.save, kiln.compile(module).save:
        with pytest.raises(kiln.ArtifactError, match="would replace"):
            save("model.onnx")
    assert contents_of_folder() == before


def test_a_model_is_not_saved_over_its_records():
    shutil.copy(next(DATA.glob("*.json")), "records.json")
    with pytest.raises(kiln.ArtifactError, match="would replace"):
        kiln.compile(tiny_models.dense(), records="records.json").save("records.json")


def test_a_model_may_be_rewritten_in_place():
    save_onnx("model.onnx", OLD, "model.onnx.data")
    module = kiln.from_onnx("model.onnx")
    kiln.to_onnx(module, "model.onnx", external_data=True)
    assert sorted(os.listdir()) == ["model.onnx", "model.onnx.data"]
    for source in module, "model.onnx":
        assert_matches(kiln.compile(source)(X), dense_reference(X, OLD))
    kiln.from_onnx(tiny_models.dense()).save("model.kiln")
    (parsed := kiln.parse(Path("model.kiln"))).save("model.kiln")
    assert kiln.parse(Path("model.kiln")) == parsed


@pytest.mark.parametrize("renames", range(4))
def test_an_export_that_stops_leaves_a_graph_with_its_own_weights(monkeypatch, renames):
    def module(weights, activation):
        model = tiny_models.dense(weights)
        model.graph.node[1].op_type = activation
        return kiln.from_onnx(model)

    old, new = OLD[:4, :500], NEW[:4, :500]
    kiln.to_onnx(module(old, "Relu"), "model.onnx", external_data=True)
    replace, allowed = os.replace, iter(range(renames))

    def replace_until_stopped(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        kiln.to_onnx(module(new, "Neg"), "model.onnx", external_data=True)
    x = tiny_models.dense_input()
    expected = dense_reference(x, old) if renames < 2 else -(x @ new)
    assert_matches(kiln.interpret(kiln.from_onnx("model.onnx"), {"x": x})[0], expected)


DISK_WATCHER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

int fsync(int file) {
  struct stat status;
  fstat(file, &status);
  if (S_ISDIR(status.st_mode)) fprintf(stderr, "\n@folder\n");
  else fprintf(stderr, "\n@file %ld\n", (long)status.st_size);
  errno = EIO;
  return getenv("BROKEN_DISK") ? -1 : 0;
}

int rename(const char* from, const char* to) {
  if (strstr(from, ".kiln-")) fprintf(stderr, "\n@rename\n");
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""
WRITERS = [
    "compile model.onnx -o out",
    "opt model.onnx -o out",
    "run model.so -o out.npy",
    "run model.so -o out.npz",
    "bench model.so --runs 1 --trace out",
    "inspect model.so --html out",
    "kiln.load('model.so').save('out')",
    "kiln.from_onnx('model.onnx').save('out')",
    "kiln.to_onnx(kiln.from_onnx('model.onnx'), 'out')",
]


@pytest.fixture(scope="module")
def disk_watcher(tmp_path_factory):
    library = tmp_path_factory.mktemp("watcher") / "watcher.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DISK_WATCHER, text=True, check=True
    )
    return PYTHON_ENVIRONMENT | {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_reaches_the_disk_before_it_replaces_the_old_one(disk_watcher, writer):
    save_onnx("model.onnx")
    kiln.compile("model.onnx").save("model.so")
    is_python = writer.startswith("kiln.")
    command = python_command(writer) if is_python else [COMMAND, *writer.split()]
    (output := Path("out" if is_python else writer.split()[-1])).write_text("old")

    broken = subprocess.run(command, env=disk_watcher | {"BROKEN_DISK": "1"}, capture_output=True, text=True)
    assert broken.returncode == 1 and "Input/output error" in broken.stderr
    assert output.read_text() == "old"

    log = subprocess.run(command, env=disk_watcher, capture_output=True, text=True, check=True).stderr
    events = [line for line in log.splitlines() if line.startswith("@")]
    assert events[-3:] == [f"@file {output.stat().st_size}", "@rename", "@folder"]
