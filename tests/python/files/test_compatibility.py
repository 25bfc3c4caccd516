"""Files of version 1 of each format. Every later release must read them, so never make them again."""

import functools
import gzip
import platform

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.commands import run_kiln
from helpers.texts import VERSION_1, assert_round_trips
from helpers.tiny_models import assert_matches

ARTIFACT = VERSION_1.with_suffix(".so.gz")
RECORDS = VERSION_1.with_suffix(".records.json")

on_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the file is for x86-64")


def check_meaning(run):
    x = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)
    product = x @ (np.arange(20, dtype=np.float32) - 10).reshape(4, 5)
    elu = np.where(product > 0, product, 0.5 * np.expm1(np.minimum(product, 0)))
    for flag in True, False:
        chosen, steps, total, odd = run({"x": x, "the flag": flag, "count": 4})
        assert_matches(chosen, np.tile(product, (2, 1)) if flag else elu)
        assert steps.tolist() == [1, 2, 2, 2]
        assert_matches(total, (5 * x * 4 / 4).sum(0))
        assert odd.tobytes() == np.array([-0.0, np.inf, np.nan, 0.1], np.float16).tobytes()
    with pytest.raises(kiln.InputError, match="needs a trip, not 0"):
        run({"x": x, "the flag": True, "count": 0})


def test_text():
    module = kiln.parse(VERSION_1)
    assert_round_trips(module)
    check_meaning(functools.partial(kiln.interpret, module))
    check_meaning(kiln.compile(VERSION_1).run)


@on_x86_64
def test_artifact(tmp_path):
    """It is the stored text, compiled for cpu:x86-64."""
    (path := tmp_path / "model.so").write_bytes(gzip.decompress(ARTIFACT.read_bytes()))
    check_meaning(kiln.load(path).run)
    run_kiln("verify", path)
    assert "x: f32[n, 4]" in run_kiln("inspect", path).stdout


@on_x86_64
def test_tuning_records(caplog):
    weights = np.random.default_rng(0).normal(size=(64, 48)).astype(np.float32)
    x = np.random.default_rng(1).normal(size=(50, 64)).astype(np.float32)
    model = kiln.compile(
        tiny_models.dense(weights), shapes={"x": x.shape}, target="cpu:x86-64", records=RECORDS
    )
    assert_matches(model(x), tiny_models.dense_reference(x, weights))
    assert "ignored" not in caplog.text
