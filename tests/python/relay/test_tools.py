"""The launcher, the import hook, tvmc and downloads."""

import functools
import http.server
import importlib
import json
import shlex
import tarfile
import threading

import numpy as np
import onnx
import pytest

from helpers import tiny_models
from helpers.paths import BUILD
from helpers.tiny_models import assert_matches, dense_input, dense_reference
from relay.scripts import launch, python, relay, tvm
from tensorkiln.compat._names import MODULES

tvmc = importlib.import_module("tvm.driver.tvmc")


def test_the_launcher_acts_as_python(tmp_path):
    (tmp_path / "neighbour.py").write_text("import tvm")
    script = """if True:
        import sys, neighbour
        print(__name__, sys.argv[1:], neighbour.tvm.__version__)
        sys.exit(len(sys.argv) - 3)"""
    (tmp_path / "script.py").write_text(script)
    assert launch(tmp_path / "script.py", "-h", "x") == "__main__ ['-h', 'x'] 0.19.0\n"
    launch(tmp_path / "script.py", *"abcde", status=3)
    assert "cannot find the script" in launch(tmp_path / "absent.py", status=2)


def test_a_real_tvm_is_replaced_only_on_request(tmp_path):
    (tmp_path / "tvm.py").write_text("__version__ = 'real'")
    start = f"import sys; sys.path.append({str(tmp_path)!r}); from tensorkiln.compat import install; "
    assert python("-c", start + "import tvm; print(tvm.__version__)") == "real\n"
    assert python("-c", start + "install(); install(); import tvm; print(tvm.__version__)") == "0.19.0\n"
    assert "another tvm is already imported" in python("-c", start + "import tvm; install()", status=1)


def test_every_name_resolves():
    for name in MODULES:
        module = importlib.import_module(name)
        assert all(getattr(module, each) is not None for each in dir(module))
    assert {"np", "ops", "operator", "Value", "annotations"}.isdisjoint([*dir(relay), *dir(relay.nn)])


def test_missing_names_say_so():
    assert not hasattr(tvm, "relax") and not hasattr(tvm.te, "compute")
    with pytest.raises(
        AttributeError, match=r"tvm\.relay\.frontend\.from_keras is not supported by tensorkiln"
    ):
        _ = relay.frontend.from_keras
    for statement in "import tvm.relax", "from tvm import relax", "from tvm.relay.nn import sparse_dense":
        with pytest.raises(ImportError, match="is not supported by tensorkiln"):
            exec(statement)


def test_download(tmp_path, monkeypatch):
    (tmp_path / "labels.txt").write_text("cat")
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    download = tvm.contrib.download.download_testdata
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            site = f"http://127.0.0.1:{server.server_port}"
            path = download(f"{site}/labels.txt", "labels.txt", module="data")
            assert download(f"{site}/absent", "labels.txt", module="data") == path
            with pytest.raises(RuntimeError, match="404"):
                download(f"{site}/absent", "absent", module="data")
        finally:
            server.shutdown()
    assert [each.read_text() for each in (tmp_path / "cache" / "data").iterdir()] == ["cat"]


@pytest.fixture
def model(tmp_path):
    onnx.save(tiny_models.dense(), tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


def test_tvmc_from_python(model):
    loaded = tvmc.load(model, shape_dict={"x": [2, 4]})
    records = tvmc.tune(loaded, target="llvm", trials=2, enable_autoscheduler=True)
    package = tvmc.compile(loaded, target="llvm", tuning_records=records)
    del loaded
    result = tvmc.run(package, device="cpu", inputs={"x": dense_input()}, benchmark=True, repeat=3)
    assert_matches(result.outputs["output_0"], dense_reference(dense_input()))
    assert len(result.times.results) == 3
    with pytest.raises(tvmc.TVMCException, match="'y' is not in the graph"):
        tvmc.run(package, "cpu", inputs={"y": dense_input()})


def test_tvmc_as_a_command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    main, common = tvmc.main.main, [str(model), "--target", "llvm", "--input-shapes", "x:[2, 4]"]
    assert main(["tune", *common, "-o", "records", "--trials", "2", "--tuner", "xgb"]) == 0
    assert json.loads((tmp_path / "records").read_text())["format"] == "tensorkiln-records"
    options = "--target-llvm-mcpu x86-64-v2 -O2 --desired-layout NHWC"
    options += " --disabled-pass=FoldConstant --dump-code relay"
    launch(
        "-m",
        "tvm.driver.tvmc",
        "compile",
        *common,
        *options.split(),
        "--pass-config",
        "tir.disable_vectorize=true",
    )
    with tarfile.open("module.tar") as archive:
        assert archive.getnames() == ["mod.so", "mod.json", "mod.params"]
    assert tvm.runtime.load_module("module.tar").model.target == "cpu:x86-64-v2"
    assert "nn.relu" in (tmp_path / "module.tar.relay").read_text()

    np.savez("in.npz", x=dense_input())
    assert main(shlex.split("run module.tar -i in.npz -o out.npz --print-time --print-top 2 --profile")) == 0
    assert_matches(np.load("out.npz")["output_0"], dense_reference(dense_input()))
    printed = capsys.readouterr().out
    assert "Execution time summary" in printed and "GFLOP/s" in printed

    assert main(["compile", *common, "--mixed-precision", "-o", "half.tar"]) == 0
    assert main(shlex.split("run half.tar --fill-mode ones -o out")) == 0
    error = abs(np.load("out.npz")["output_0"] - dense_reference(np.ones((2, 4)))).max()
    assert 1e-6 < error < 1e-2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile dense.onnx --target llvm", "needs static shapes"),
        ("compile absent.onnx --target llvm", "doesn't exist"),
        ("compile model.tflite --target llvm", "onnx or pytorch"),
        ("compile dense.onnx --target abacus", "not defined"),
        ("run dense.onnx", "dense.onnx"),
        ("run dense.onnx --rpc-key board", "no RPC"),
    ],
)
def test_tvmc_failures(model, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(model.parent)
    assert tvmc.main.main(arguments.split()) == 4
    assert message in capsys.readouterr().err
