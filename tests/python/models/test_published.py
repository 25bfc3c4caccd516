"""The benchmark of published models, on small stand-ins."""

import json
import sys

import numpy as np
import onnx
import pytest

import tensorkiln
from benchmarks.published import CATALOG, checks
from benchmarks.published.__main__ import main
from benchmarks.published.catalog import Entry
from helpers import tiny_models
from helpers.onnx_models import parse

FEEDS = {str(rows): {"x": tiny_models.dense_input(rows)} for rows in (3, 9)}


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KILN_MODEL_CACHE", str(tmp_path))

    def run(models, *options, **entry):
        for name, model in models.items():
            onnx.save(model, path := tmp_path / f"{name}.onnx")
            monkeypatch.setitem(CATALOG, name, Entry(lambda path=path: path, lambda: FEEDS, **entry))
        monkeypatch.setattr(sys, "argv", ["published", *models, "--threads", "1", *options])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, capsys.readouterr().out

    return run


def test_a_refusal_is_a_row_and_the_others_are_timed(benchmark):
    models = {"refused": tiny_models.unsupported(), "dense": tiny_models.dense()}
    fails, text = benchmark(models, "--static", "--sizes", "1", "--rounds", "1", "--turn", "0")
    assert fails and "refused (FAILS)" in text and "Telepathy" in text
    assert "static build (ms)" in text and "geometric mean" in text and "dense (FAILS)" not in text


def test_a_wrong_result_fails_and_stays_out_of_the_mean(benchmark, monkeypatch):
    right = tensorkiln.Model.run
    monkeypatch.setattr(tensorkiln.Model, "run", lambda model, feed: [y * 1.001 for y in right(model, feed)])
    fails, text = benchmark(
        {"dense": tiny_models.dense()}, "--sizes", "1", "--rounds", "1", "--turn", "0", "--json"
    )
    result = json.loads(text)
    assert fails and "differs" in result["rows"][0]["failure"]
    assert result["speed_ups"] == {"onnxruntime": {}}


def test_a_cut_model_reads_the_values_that_it_is_given(benchmark, tmp_path):
    model = parse("(float[n, 4] x) => (y) { t = Neg(x) y = Abs(t) }")
    assert not benchmark({"parts": model}, "--rounds", "0", cuts=("t",))[0]
    x = FEEDS["9"]["x"]
    path, feed = checks.cut(tmp_path / "parts.onnx", ("t",), {"x": x})
    y, t = tensorkiln.compile(path).run(feed | {"x": 2 * x})
    np.testing.assert_array_equal([y, t], [abs(x), -2 * x])


def test_a_cut_model_follows_the_sizes_of_each_feed(benchmark, monkeypatch):
    monkeypatch.setitem(FEEDS, "3", {"x": tiny_models.dense_input(1)})
    model = parse("(float[n, 4] x) => (y) { t = Neg(x) y = Abs(t) }")
    assert not benchmark({"parts": model}, "--rounds", "0", cuts=("t",))[0]
