"""The command that checks a real GPU, here on OpenCL."""

import json
import os
import subprocess
import sys

import pytest
import torch

from benchmarks.gpu import networks
from benchmarks.gpu.setting import Setting
from benchmarks.gpu.workers import Worker, WorkerError
from helpers.paths import BUILD, ROOT


def run(folder, *arguments):
    subprocess.run(
        [
            sys.executable,
            "-m",
            "benchmarks.gpu",
            "--target",
            "opencl",
            "--json",
            folder / "r.json",
            *arguments,
        ],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        check=True,
    )
    return json.loads((folder / "r.json").read_text())


def test_some_checks(tmp_path):
    report = run(tmp_path, "--only", "checks", "--checks", "index_faults|^linear_odd/float32", "--jobs", "1")
    assert [check["name"] for check in report["checks"]] == ["index_faults/float32", "linear_odd/float32"]


@pytest.mark.long
def test_a_small_model(tmp_path):
    choice = "--only", "models", "--models", "bert_base", "--small", "--precisions", "float32"
    report = run(tmp_path, *choice, "--peers", "eager", "--profile", "--seconds", "0.01")
    ours, eager = report["models"]
    assert ours["readiness"]["error"] < 1e-4
    assert ours["launches"]
    assert eager["latency_ms"] > 0


@pytest.mark.long
def test_every_check(tmp_path):
    assert len(run(tmp_path, "--only", "checks")["checks"]) > 100


def test_a_wrong_result_fails():
    expected = torch.tensor([1.0, 2.0, torch.nan])
    assert Setting("opencl").expect([expected.clone()], [expected]) == 0
    for wrong in ([1.0, 2.001, torch.nan], [1.0, torch.nan, torch.nan], [1.0, 2.0, 0.0], [1.0, 2.0]):
        with pytest.raises(AssertionError, match="output 0"):
            Setting("opencl").expect([torch.tensor(wrong)], [expected])


@pytest.mark.long
def test_a_worker_outlives_a_crash():
    worker = Worker(timeout=60)
    with pytest.raises(WorkerError, match="died with status 3"):
        worker.call(os._exit, 3)
    assert worker.call(abs, -2) == 2
    worker.stop()


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet50", "convnext_base", "bert_base"])
def test_the_networks_are_the_published_ones(name):
    import torchvision
    import transformers

    ours, inputs = networks.build(name, small=False)
    is_bert = name == "bert_base"
    theirs = (
        transformers.BertModel(transformers.BertConfig()) if is_bert else torchvision.models.get_model(name)
    )
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    with torch.no_grad():
        expected = theirs.eval()(*inputs)
        torch.testing.assert_close(
            ours(*inputs), expected.to_tuple() if is_bert else expected, atol=1e-4, rtol=0
        )
