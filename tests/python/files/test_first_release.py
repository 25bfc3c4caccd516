"""One pickle of all that the first release could store, written by a build of commit 063a63c.

Every later release must read it, so never make it again. It has an ONNX model too, which the rest came from.
"""

import gzip
import json
import pickle

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers.commands import run_kiln
from helpers.emulation import on_x86_64
from helpers.onnx_models import assert_matches, onnxruntime_session
from helpers.paths import DATA
from helpers.texts import assert_round_trips


@pytest.fixture(scope="module")
def stored():
    return pickle.loads(gzip.decompress((DATA / "release1.pickle.gz").read_bytes()))


def check(run, stored, batch=2):
    random = np.random.default_rng(batch)
    feed = {
        "image": random.normal(size=(batch, 8, 12, 12)).astype(np.float32),
        "ids": random.integers(0, 20, (batch, 9)),
    }
    assert_matches(run(feed), onnxruntime_session(onnx.load_from_string(stored["onnx"])).run(None, feed))


@pytest.mark.parametrize("name", ["module", "fused module"])
def test_a_module_which_is_stored_as_text(stored, name):
    assert_round_trips(stored[name])
    check(lambda feed: kiln.interpret(stored[name], feed), stored)
    check(kiln.compile(stored[name]).run, stored)


@on_x86_64
@pytest.mark.parametrize("name", ["model", pytest.param("opencl model", marks=pytest.mark.gpu)])
def test_a_model_and_the_artifact_in_it(stored, name, tmp_path):
    stored[name].save(path := tmp_path / "model.so")
    assert path.read_bytes() in gzip.decompress((DATA / "release1.pickle.gz").read_bytes())
    check(stored[name].run, stored, batch=1)
    check(kiln.load(path, threads=7).run, stored, batch=22)
    run_kiln("verify", path)
    assert json.loads(run_kiln("inspect", path, "--json").stdout)["format_version"] == 1


@on_x86_64
def test_records_still_decide_and_can_be_resumed(stored, tmp_path, caplog):
    (records := tmp_path / "records.json").write_text(stored["records"])
    options = {"target": "cpu:x86-64", "shapes": {"image": (2, 8, 12, 12), "ids": (2, 9)}}
    tuned = kiln.compile(stored["onnx"], records=records, **options)
    assert caplog.text == ""
    assert pickle.dumps(tuned) != pickle.dumps(kiln.compile(stored["onnx"], **options))
    check(tuned.run, stored)
    kiln.tune(stored["onnx"], records, budget=0.01, threads=1, **options)
    assert json.loads(records.read_text())["tried"].keys() >= json.loads(stored["records"])["tried"].keys()


def test_small_objects(stored):
    assert stored["inputs"] == stored["model"].inputs and not stored["inputs"][0].has_default
    assert stored["inputs"][0] == kiln.Port("image", ("batch", 8, 12, 12), np.dtype("float32"))
    assert isinstance(stored["summary"], kiln.TuningSummary) and stored["summary"].changed == 2
    assert isinstance(stored["report"], kiln.PassReport) and isinstance(stored["report"].module, kiln.Module)
    assert type(stored["error"]) is kiln.InputError
