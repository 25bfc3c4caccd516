"""Compiles a graph for a GPU with the command, and holds it against ONNX Runtime."""

import functools
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers.schedule_check import assert_close, reference
from helpers.tiny_models import dense

GPU = os.environ.get("KILN_TEST_GPU", "opencl")
PACKAGE = Path(kiln.__file__).parent
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
LATE_COPIES = Path(__file__).with_name("late_copies.cl")


def with_tf32(target, wanted=True):
    return f"{target}{',' if ':' in target else ':'}tf32" if wanted else target


@functools.cache
def has_nvrtc():
    try:
        kiln.compile(dense(), target="cuda:sm_90")
    except kiln.DeviceError as error:
        return "libnvrtc.so was not found" not in str(error)
    return True


def need_nvrtc():
    if not has_nvrtc():
        pytest.skip("NVRTC is not installed")


def run_command(*arguments, **variables):
    """Only through Python does the command find the NVRTC among Python's packages."""
    packaged = any(str(argument).startswith("cuda") for argument in arguments)
    command = [sys.executable, "-m", "tensorkiln"] if packaged else [PACKAGE / "kiln"]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)} | variables
    return subprocess.run(
        [*command, *arguments], capture_output=True, text=True, env=environment, timeout=900
    )


def simulate(artifact, feed, build_options=""):
    """Returns Oclgrind's complaints, and the outputs by name."""
    inputs, outputs, log = (
        artifact.with_name(name) for name in ("inputs.npz", "outputs.npz", "oclgrind.log")
    )
    np.savez(inputs, **feed)
    log.unlink(missing_ok=True)
    result = run_command(
        *("run", artifact, "-i", inputs, "-o", outputs),
        OCL_ICD_VENDORS=str(OCLGRIND),
        OCLGRIND_LOG=str(log),
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_UNIFORM_WRITES="1",
        OCLGRIND_CHECK_API="1",
        OCLGRIND_MAX_ERRORS="5",
        OCLGRIND_LOCAL_MEM_SIZE=str(128 << 10),
        OCLGRIND_NUM_THREADS="1",
        OCLGRIND_BUILD_OPTIONS=f"-include {LATE_COPIES} {build_options}",
    )
    assert result.returncode == 0, result.stderr
    return log.read_text(), dict(np.load(outputs))


class Build:
    """A graph's artifact and dump, in a folder. `tilings` overrules the cost model, by decision."""

    def __init__(self, graph, target, folder, tilings=None):
        if target.startswith("cuda"):
            need_nvrtc()
        self.graph, self.folder, self.artifact = graph, folder, folder / "model.so"
        onnx.save(graph.model(), folder / "model.onnx")
        options = ["--target", target, "--dump", folder, "-o", self.artifact]
        if tilings:
            records = {"format": "tensorkiln-records", "version": 1, "threads": 1, "tried": {}}
            records |= {"cpu": self.report["target"]["cpu"], "chosen": tilings}
            (folder / "records.json").write_text(json.dumps(records))
            options += ["--records", folder / "records.json"]
        result = run_command("compile", folder / "model.onnx", *options)
        assert result.returncode == 0, result.stderr

    @property
    def report(self):
        return json.loads(run_command("inspect", self.artifact, "--json").stdout)

    @property
    def descriptions(self):
        return [kernel["description"] for kernel in self.report["kernels"]]

    @property
    def decisions(self):
        lines = (self.folder / "decisions.txt").read_text().splitlines()
        return {key: candidates for key, *candidates in (line.split("\t") for line in lines)}

    def check(self):
        """A GPU may replay the third run from a recording, which must give the same bits."""
        model, expect = kiln.load(self.artifact), reference(self.graph.model())
        for feed in self.graph.feeds():
            first, *others = (model.run(feed) for _ in range(3))
            assert_close(first, expect(feed), f"{self.descriptions} on {[x.shape for x in feed.values()]}")
            for outputs in others:
                assert [y.tobytes() for y in outputs] == [y.tobytes() for y in first]


def build_with_other_tilings(graph, target, folder, seed):
    """Draws them from the cost model's runners-up."""
    decisions = Build(graph, target, folder).decisions
    tilings = {key: random.Random(seed).choice(names[1:]) for key, names in decisions.items()}
    build = Build(graph, target, folder, tilings)
    descriptions = " ".join(build.descriptions)
    assert tilings
    assert all(tiling in descriptions for tiling in tilings.values())
    return build
