"""Random graphs on every target. KILN_TEST_SCALE makes a longer hunt."""

import json
import subprocess

import onnx
import pytest

import tensorkiln as kiln
from helpers.paths import BUILD
from helpers.sampling import seeds
from helpers.schedule_cases import CHAINS, SINGLE, convolution, matmul, mixture, winograd
from helpers.schedule_check import assert_close, check, check_random, draw, fenced, inspect, need
from helpers.tiny_models import dense


@seeds(32)
@pytest.mark.parametrize("case", SINGLE)
def test_one_schedule(case, seed):
    check_random(case, seed)


@seeds(16)
@pytest.mark.parametrize("case", CHAINS)
def test_chain(case, seed):
    # Chains form where a tensor outgrows the cache, and these targets have small ones.
    check_random(case, seed, ["cpu:x86-64-v3", "cpu:x86-64", "cpu:x86-64-v3", "cpu:x86-64-v4"])


@seeds(64)
def test_mixture(seed):
    check_random(mixture, seed)


def record_choices(graph, target, cpu, choose, folder, precision="highest"):
    """`choose` takes a decision's key and its candidates, and may give one of them."""
    onnx.save(graph.model(), folder / "model.onnx")
    options = "--target", target, "--precision", precision, "--dump", "."
    subprocess.check_call([BUILD / "kiln", "compile", "model.onnx", *options], cwd=folder)
    decisions = [line.split("\t") for line in (folder / "decisions.txt").read_text().splitlines()]
    chosen = {key: choice for key, *candidates in decisions if (choice := choose(key, candidates))}
    records = {"format": "tensorkiln-records", "version": 1, "cpu": cpu, "threads": 1}
    (folder / "records.json").write_text(json.dumps({**records, "chosen": chosen, "tried": {}}))
    return folder / "records.json"


@seeds(4)
@pytest.mark.parametrize("case", [matmul, convolution, winograd, *CHAINS])
def test_what_tuning_could_choose(case, seed, tmp_path):
    def choose(key, candidates):
        return not key.startswith("chain") and graph.pick(*candidates[1:])

    graph, cpu = draw(case, seed), ["x86-64-v3", "x86-64-v4"][seed // 2 % 2]
    check(graph, f"cpu:{cpu}", records=record_choices(graph, f"cpu:{cpu}", cpu, choose, tmp_path))


@seeds(3)
@pytest.mark.parametrize("case", [matmul, convolution, mixture, *CHAINS])
@pytest.mark.parametrize(
    ("target", "precision", "unit"),
    [("cpu:x86-64-v3", "high", "i16"), ("cpu:amx-emulated", "highest", "amx6")],
)
def test_narrow_units_wherever_they_can_go(case, seed, target, precision, unit, tmp_path):
    graph = draw(case, seed)
    kiln.compile(dense(), target=target).save(tmp_path / "probe.so")
    cpu = inspect(tmp_path / "probe.so")["target"]["cpu"]
    records = record_choices(
        graph, target, cpu, lambda _, offered: unit in offered and unit, tmp_path, precision
    )
    check(graph, target, records=records, precision=precision)


@seeds(4)
@pytest.mark.parametrize("case", [*SINGLE, *CHAINS, mixture])
def test_sizes_that_need_not_fit(case, seed):
    """No two dimensions are known to be equal. Compiled code refuses just what the evaluator does."""
    graph = draw(case, 2 * seed + 1)
    shapes = {
        x.name: [n if isinstance(n, int) else f"{x.name}_{i}" for i, n in enumerate(x.shape)]
        for x in graph.inputs
    }
    module = kiln.from_onnx(graph.model(), shapes=shapes)
    model = kiln.compile(module, target=need(["cpu", "cpu:x86-64-v3"][seed % 2]))
    for attempt in range(8):
        sizes = {name: graph.pick(0, 1, 2, 3, 9) for name in graph.sizes}
        feed = {}
        for x in graph.inputs:
            shape = [sizes[n] + 7 * graph.chance(0.3 * (attempt % 2)) if n in sizes else n for n in x.shape]
            feed[x.name] = fenced(graph.makers[x.name](shape), at_end=True)
        try:
            expected = kiln.interpret(module, feed)
        except kiln.InputError:
            with pytest.raises(kiln.InputError):
                model.run(feed)
        else:
            assert_close(model.run(feed), expected)
