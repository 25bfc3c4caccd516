"""Files as people have them: misnamed, damaged, or written when things go wrong."""

import gzip
import io
import os
import pickle
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tensorkiln
from helpers import tiny_models
from helpers.commands import COMMAND, PYTHON_ENVIRONMENT, python_command
from helpers.native_command import kiln
from helpers.tiny_models import assert_matches, dense_input, dense_reference


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def dense():
    return tensorkiln.compile(tiny_models.dense())


def saved_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


STATE = {"weight": torch.zeros(2)}
WRONG_FILES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML": b"\xef\xbb\xbf\n<HTML><body>Not found</body></HTML>",
    "XML page": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "OpenVINO": b'<?xml version="1.0"?>\n<!-- <a> -->\n<net name="main_graph" version="11"></net>',
    "JSON": b'{"error": "Repository not found"}',
    "state dict": saved_by(lambda file: torch.save(STATE, file)),
    "checkpoint": saved_by(lambda file: torch.save(STATE, file, _use_new_zipfile_serialization=False)),
    "safetensors": struct.pack("<Q", 8) + b"{}      ",
    "pickle": pickle.dumps([1]),
    "gzip": gzip.compress(b"model"),
    "NumPy": saved_by(lambda file: np.savez(file, x=np.zeros(2))),
    "UTF-16": "module() { return }".encode("utf-16"),
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_file_is_named_for_what_it_is(kind):
    for name in "model.onnx", "model.kiln", "model.pt", "model.pth":
        Path(name).write_bytes(WRONG_FILES[kind])
        with pytest.raises(tensorkiln.ModelError, match=f"{name}.*: it .*{kind}"):
            tensorkiln.compile(name)
        assert kind in kiln("compile", name, status=1)
    with pytest.raises(tensorkiln.ModelError, match=kind):
        tensorkiln.from_onnx(WRONG_FILES[kind])
    with pytest.raises(tensorkiln.ArtifactError, match=kind):
        tensorkiln.load(name)


def test_wrong_arrays_and_records_are_named(dense):
    dense.save("model.so")
    onnx.save(tiny_models.dense(), "model.onnx")
    Path("pointer").write_bytes(WRONG_FILES["Git LFS pointer"])
    assert "Git LFS pointer" in kiln("run", "model.so", "-i", "pointer", status=1)
    assert "Git LFS pointer" in kiln("compile", "model.onnx", "--records", "pointer", status=1)
    Path("edited").write_text('{"format": "tensorkiln-records",\n}')
    assert "line 2, column 1" in kiln("compile", "model.onnx", "--records", "edited", status=1)


def test_odd_paths_and_upper_case_extensions():
    (folder := Path("mes modèles 模型")).mkdir()
    x = dense_input()
    with open(folder / "in put.NPZ", "wb") as file:
        np.savez_compressed(file, x=x)
    (folder / "a b.ONNX").write_bytes(tiny_models.dense().SerializeToString())
    kiln("opt", folder / "a b.ONNX", "-o", folder / "a b.KILN")
    kiln("compile", folder / "a b.KILN", "-o", folder / "a b.SO")
    for name in "out put.NPY", "out put.NPZ":
        kiln("run", folder / "a b.SO", "-i", folder / "in put.NPZ", "-o", folder / name)
    assert_matches(np.load(folder / "out put.NPY"), dense_reference(x))
    assert_matches(np.load(folder / "out put.NPZ")["y"], dense_reference(x))

    with open(folder / "a b.PT2", "wb") as file:
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.from_numpy(x),)), file)
    assert_matches(tensorkiln.compile(folder / "a b.PT2")(x), np.maximum(x, 0))
    with pytest.raises(tensorkiln.ModelError, match=r"torch\.export"):
        tensorkiln.from_onnx(folder / "a b.PT2")


def test_arrays_from_old_or_odd_writers():
    module = tensorkiln.parse("module(%x: bool[3]) { %y = cast(%x) to=i32 return %y }")
    tensorkiln.compile(module).save("model.so")
    contents = saved_by(lambda file: np.save(file, np.uint8([0, 2, 255]).view(bool)))
    Path("x.npy").write_bytes(contents.replace(b"(3,), } ", b"(3L,), }"))
    kiln("run", "model.so", "-i", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [0, 1, 1]


def opens_its_code(contents):
    """The dynamic loader says what it is asked for."""
    Path("tried.so").write_bytes(contents)
    result = subprocess.run([COMMAND, "run", "tried.so"], capture_output=True, env={"LD_DEBUG": "files"})
    is_opened = b"file=/proc/" in result.stderr
    assert result.returncode == (0 if is_opened else 1)
    return is_opened


def test_a_damaged_artifact_never_reaches_the_dynamic_loader(dense):
    dense.save("model.so")
    good = Path("model.so").read_bytes()
    assert opens_its_code(good)
    _, code_bytes, _, program_offset = struct.unpack_from("<4Q", good, len(good) - 96)
    for at in 0, code_bytes // 2, program_offset + 20, len(good) - 90, len(good) - 1:
        assert not opens_its_code(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        assert not opens_its_code(good[:at] + good[at + 1 :])
        assert not opens_its_code(good[:at])


@pytest.mark.parametrize(
    "command",
    ["compile new.onnx -o old.so", "opt new.onnx -o old.kiln", "run new.so --shape x=9,4 -o old.npz"],
)
def test_a_full_disk_leaves_the_old_file(command):
    onnx.save(tiny_models.dense(np.tile(tiny_models.WEIGHTS, (1, 4000))), "new.onnx")
    tensorkiln.compile("new.onnx").save("new.so")
    (old := Path(command.split()[-1])).write_text("old")
    before = sorted(os.listdir())
    limited = ["prlimit", "--fsize=100000", COMMAND, *command.split()]
    result = subprocess.run(limited, capture_output=True, text=True)
    assert result.returncode == 1
    assert f'cannot write "{old}": File too large' in result.stderr
    assert old.read_text() == "old"
    assert sorted(os.listdir()) == before


def test_a_kill_during_a_save_leaves_the_old_file(dense):
    dense.save("new.so")
    Path("old.so").write_text("old")
    program = """
        import resource, signal
        model = kiln.load("new.so")
        # The write that passes this limit kills the process.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        model.save("old.so")
    """
    assert subprocess.run(python_command(program), env=PYTHON_ENVIRONMENT).returncode == -signal.SIGXFSZ
    assert Path("old.so").read_text() == "old"


SAVERS = {
    "model": lambda module, path: tensorkiln.compile(module).save(path),
    "text": lambda module, path: module.save(path),
    "onnx": lambda module, path: tensorkiln.to_onnx(module, path),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_saving_follows_links_keeps_permissions_and_spares_special_files(kind):
    module, save = tensorkiln.from_onnx(tiny_models.dense()), SAVERS[kind]
    os.mkdir("folder")
    os.symlink("file", "folder/link")
    save(module, "folder/link")
    os.chmod("folder/file", 0o600)
    save(module, "folder/link")
    assert os.path.islink("folder/link")
    assert os.stat("folder/file").st_mode & 0o777 == 0o600

    os.mkfifo("pipe")
    os.symlink("circle", "circle")
    for path in "pipe", "circle", "missing/file":
        with pytest.raises(tensorkiln.ArtifactError, match=f'cannot write "{path}"'):
            save(module, path)


def test_no_command_writes_over_what_it_reads(dense):
    dense.save("model.so")
    assert 'would replace "model.so"' in kiln("bench", "model.so", "--trace", "./model.so", status=2)


def test_outputs_that_share_a_name_are_all_saved():
    text = 'module(%a: f32[2], %b: f32[3]) { return "y" = %a, "y" = %b, "y_1" = %a }'
    tensorkiln.compile(tensorkiln.parse(text)).save("model.so")
    kiln("run", "model.so", "-o", "out.npz")
    assert {name: len(array) for name, array in np.load("out.npz").items()} == {"y": 2, "y_1_1": 3, "y_1": 2}


@pytest.mark.parametrize(
    "arguments",
    [[""], ["--seed", "1"], ["-i", "x.npy"], ["--tolerance", "1"], ["m.onnx", "--tolerance", "nan"]],
)
def test_verify_does_not_pass_when_it_was_asked_to_compare_and_cannot(dense, arguments):
    dense.save("model.so")
    assert "error:" in kiln("verify", "model.so", *arguments, status=2)
