"""Models and modules travel to other processes as pickles."""

import copy
import multiprocessing
import os
import pickle
import platform
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.paths import ROOT
from helpers.tiny_models import assert_matches, dense_input, dense_reference

RAY_EXAMPLE = ROOT / "examples" / "score_with_ray.py"


@pytest.fixture(scope="module")
def dense():
    return kiln.compile(tiny_models.dense())


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_compiled_model_pickles(dense, protocol):
    model = pickle.loads(pickle.dumps(dense, protocol))
    assert (model.inputs, model.outputs, model.target) == (dense.inputs, dense.outputs, dense.target)
    assert_matches(model(dense_input()), dense_reference(dense_input()))


def test_ports_and_errors_pickle(dense):
    assert pickle.loads(pickle.dumps(dense.inputs)) == dense.inputs
    assert type(pickle.loads(pickle.dumps(kiln.InputError("text")))) is kiln.InputError


def overwrite(path):
    kiln.compile(tiny_models.sum_and_difference()).save(path)


@pytest.mark.parametrize("change", [Path.unlink, overwrite])
def test_a_loaded_model_pickles_without_its_file(dense, tmp_path, change):
    dense.save(tmp_path / "model.so")
    loaded = kiln.load(tmp_path / "model.so", threads=1)
    change(tmp_path / "model.so")
    for model in (pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded)):
        assert model._threads == 1
        assert_matches(model(dense_input()), dense_reference(dense_input()))


def test_a_model_for_another_machine_passes_through_this_one(tmp_path):
    target = "cpu:aarch64" if platform.machine() == "x86_64" else "cpu:x86-64"
    compiled = kiln.compile(tiny_models.dense(), target=target)
    model = pickle.loads(pickle.dumps(compiled))
    compiled.save(tmp_path / "before.so")
    model.save(tmp_path / "after.so")
    assert (tmp_path / "before.so").read_bytes() == (tmp_path / "after.so").read_bytes()
    with pytest.raises(kiln.ArtifactError):
        model(dense_input())


def test_a_module_pickles_without_its_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(tiny_models.dense().SerializeToString())
    module = kiln.from_onnx(path)
    path.unlink()
    assert pickle.loads(pickle.dumps(module)) == module


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_multiprocessing(dense, method):
    batches = [dense_input(batch) for batch in range(6)]
    dense(batches[-1])  # A fork then copies a loaded model.
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        for x, y in zip(batches, pool.map(dense, batches, timeout=120), strict=True):
            assert_matches(y, dense_reference(x))
        compiled_there = pool.submit(kiln.compile, kiln.from_onnx(tiny_models.dense())).result(120)
        with pytest.raises(kiln.InputError, match="expects f32"):
            pool.submit(dense, np.zeros((1, 4), np.float64)).result(120)
    assert_matches(compiled_there(batches[-1]), dense_reference(batches[-1]))


def test_ray_scores_a_data_set_and_asks_no_server(dense, tmp_path):
    rows = dense_input(1000)
    dense.save(tmp_path / "model.so")
    np.save(tmp_path / "rows.npy", rows)
    # Ray reaches metadata servers and reports usage over HTTP, so any such request would end up here.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        environment.update(http_proxy=address, https_proxy=address, no_proxy="127.0.0.1,localhost")
        environment["PYTHONPATH"] = str(Path(kiln.__file__).parents[1])
        command = [sys.executable, RAY_EXAMPLE, "model.so", "rows.npy", "scores.npy"]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert_matches(np.load(tmp_path / "scores.npy"), dense_reference(rows))
