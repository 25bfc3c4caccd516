"""The command that checks a real GPU, here on OpenCL and on the mock of CUDA."""

import json
import runpy
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental import symbolic_shapes

from benchmarks.gpu import checks, decoder, engines, networks
from benchmarks.gpu.setting import Setting
from helpers.commands import MOCK_CUDA, PYTHON_ENVIRONMENT
from helpers.gpu_check import need_nvrtc
from helpers.paths import BUILD, ROOT

# The command, with some more checks at the end of its list.
WITH_BAD_CHECKS = """
import ctypes, json, os, signal, sys, time
from benchmarks.gpu import __main__, checks

def stop_the_run(_):
    report = json.load(open(sys.argv[sys.argv.index("--json") + 1]))
    statuses = [check["status"] for check in report["checks"]]
    assert statuses == ["passed", "failed", "failed", "passed", "running", "waiting"], statuses
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)

added = {
    "bad_crash": lambda _: ctypes.string_at(1),
    "bad_answer": lambda _: 1 / 0,
    "bad_luck_is_over": lambda _: 0.25,
    "bad_end": stop_the_run,
    "bad_place": lambda _: 0.5,
    "hang": lambda _: time.sleep(600),
}
for table in checks._ON_ANY_GPU, checks._ALL:
    table.update({name: (function, ["float32"]) for name, function in added.items()})
sys.exit(__main__.main())
"""


def run(folder, *arguments, program=("-m", "benchmarks.gpu"), target="opencl", status=0, **variables):
    line = [sys.executable, *program, "--target", target, "--json", folder / "r.json", *arguments]
    done = subprocess.run(line, cwd=ROOT, env=PYTHON_ENVIRONMENT | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads((folder / "r.json").read_text())


def test_results_are_written_as_they_come_and_outlast_failures(tmp_path):
    choice = "--only", "checks", "--checks", "^bad_|^linear_odd/float32", "--jobs", "1"
    report = run(tmp_path, *choice, program=("-c", WITH_BAD_CHECKS), status=1)
    real, crash, answer, after, end, last = report["checks"]
    assert (real["name"], real["status"]) == ("linear_odd/float32", "passed")
    assert 0 < real["error"] < 1e-4
    assert "died of SIGSEGV" in crash["failure"]
    assert "ZeroDivisionError" in answer["failure"]
    assert (after["error"], end["status"], last["status"]) == (0.25, "running", "waiting")
    assert report["verdict"] == "FAILED"


@pytest.mark.long
def test_it_ends_by_its_deadline(tmp_path):
    choice = "--only", "checks", "--checks", "^hang|^bad_luck", "--deadline", "30"
    report = run(tmp_path, *choice, program=("-c", WITH_BAD_CHECKS), status=3)
    assert [check["status"] for check in report["checks"]] == ["passed", "running"]
    assert report["verdict"] == "INCOMPLETE"
    assert 30 <= report["seconds"] < 33


def test_the_most_valuable_checks_come_first():
    names = [check.name for check in checks.select(Setting("cuda"), "", None)]
    assert set(names[: len(checks.FIRST)]) == set(checks.FIRST)


def test_the_importer_takes_the_names_of_pytorch_2_11(monkeypatch):
    monkeypatch.delattr(symbolic_shapes, "optimization_hint")
    monkeypatch.setattr(symbolic_shapes, "size_hint", max, raising=False)
    assert runpy.run_module("tensorkiln._torch.symbols")["size_hint"] is max


def test_a_peers_decoding_steps_need_one_compilation(monkeypatch):
    """torch.compile guards the strides of axes of size 1 too."""
    forms = set()

    def noting(_, step):
        return lambda ids: forms.add((ids.shape, ids.stride())) or step(ids)

    monkeypatch.setattr(engines, "_as_peer", noting)
    engine = engines._Generation(engines.Entry(engines.DECODER, 1, Setting("opencl"), True, "compile"))
    engine.compile()
    engine.outputs()
    engine.time(0)
    assert len(forms) == 1


@pytest.mark.long
def test_small_models(tmp_path):
    choice = "--only", "models", "--models", "bert_base", "smollm2_360m", "--small", "--precisions", "float32"
    report = run(tmp_path, *choice, "--batches", "1", "3", "--peers", "eager", "--seconds", "0.01")
    races = "bert_base/1", "smollm2_360m/token", "bert_base/3"
    assert [timing["name"] for timing in report["models"]] == [
        f"{race}/float32/{engine}" for race in races for engine in ("tensorkiln", "eager")
    ]
    for timing in report["models"]:
        assert timing["readiness"]["error"] < 1e-4
        assert timing["latency_ms"] > 0
    assert report["models"][0]["launches"]


@pytest.mark.long
def test_every_check(tmp_path):
    assert len(run(tmp_path, "--only", "checks", "--deadline", "7200")["checks"]) > 250


@pytest.mark.long
def test_on_the_mock_only_the_libraries_compute(tmp_path):
    need_nvrtc()
    library = str(BUILD / "mock_cuda" / "libmock_libraries.so")
    variables = {"KILN_CUBLAS_LIBRARY": library, "KILN_CUDNN_LIBRARY": library, "MOCK_CUDA_COPIES": "all"}
    choice = "--only", "checks", "--checks", "without_pytorch|^(linear_odd|streams)/float32", "--torch-on-cpu"
    report = run(tmp_path, *choice, target="cuda", status=1, **MOCK_CUDA, **variables)
    assert {check["name"]: (check["status"], check["launched_one_by_one"]) for check in report["checks"]} == {
        "linear_odd/float32": ("failed", "fails too"),
        "streams/float32": ("not run", ""),
        "offload_cublas_without_pytorch/float32": ("passed", ""),
        "offload_cudnn_without_pytorch/float32": ("passed", ""),
    }


def test_a_wrong_result_fails():
    expected = torch.tensor([1.0, 2.0, torch.nan])
    assert Setting("opencl").expect([expected.clone()], [expected]) == 0
    for wrong in ([1.0, 2.001, torch.nan], [1.0, torch.nan, torch.nan], [1.0, 2.0, 0.0], [1.0, 2.0]):
        with pytest.raises(AssertionError, match="output 0"):
            Setting("opencl").expect([torch.tensor(wrong)], [expected])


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


@pytest.mark.long
def test_the_decoder_is_a_llama():
    import transformers

    with torch.device("meta"):
        assert sum(each.numel() for each in decoder.Decoder(decoder.SMOLLM2_360M).parameters()) == 361_821_120
    ours, ids = decoder.build(decoder.Shape(2, 6, 2, 16, 50, 99)), torch.arange(20)[None]
    sizes = {"num_attention_heads": 6, "num_key_value_heads": 2, "rms_norm_eps": 1e-5}
    rope = {"rope_type": "default", "rope_theta": 1e5}
    config = transformers.LlamaConfig(
        vocab_size=99,
        hidden_size=96,
        intermediate_size=50,
        num_hidden_layers=2,
        rope_parameters=rope,
        **sizes,
    )
    theirs = transformers.LlamaModel(config).eval()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    with torch.no_grad():
        expected = theirs(ids).last_hidden_state @ ours.words.weight.T
    torch.testing.assert_close(ours.without_cache(ids), expected, atol=1e-4, rtol=0)
