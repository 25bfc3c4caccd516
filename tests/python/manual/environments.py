"""Clean environments, in which the manual's steps for installing are followed."""

import os
import subprocess
import sys
import venv

import numpy as np

import tensorkiln as kiln
from helpers import tiny_models
from helpers.tiny_models import assert_matches, dense_input, dense_reference
from manual.pages import INSTALLING, sample

COMPILE = """
import pathlib, pickle, tensorkiln as kiln
model = kiln.compile("model.onnx")
model.save("model.so")
pathlib.Path("model.pickle").write_bytes(pickle.dumps(model))
"""
RUN = """
import pathlib, pickle, sys, numpy as np, tensorkiln as kiln
assert kiln.__file__.startswith(sys.prefix)
models = kiln.load("model.so"), pickle.loads(pathlib.Path("model.pickle").read_bytes())
np.save("y.npy", [model(np.load("x.npy")) for model in models])
"""


class Environment:
    """A new virtual environment, and a folder to work in that holds a model and its input."""

    def __init__(self, folder, clone):
        self.folder, self.clone, self.bin = folder, clone, folder / "venv" / "bin"
        venv.create(folder / "venv", with_pip=True)
        (folder / "model.onnx").write_bytes(tiny_models.dense().SerializeToString())
        np.save(folder / "x.npy", dense_input())

    def follow(self, name):
        follow(sample(*INSTALLING[name]), self.clone, PATH=f"{self.bin}:/usr/local/bin:/usr/bin:/bin")

    def attempt(self, *command):
        """Runs with no program in reach but the environment's own."""
        variables = {"PATH": str(self.bin)}
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)

    def run(self, *command):
        result = self.attempt(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def check_running(self):
        self.run("python", "-c", RUN)
        assert_matches(np.load(self.folder / "y.npy"), np.stack([dense_reference(dense_input())] * 2))

    def check_main_job(self):
        self.run("python", "-c", COMPILE)
        self.check_running()
        self.run("kiln", "compile", "model.onnx", "-o", "other.so")
        self.run("kiln", "verify", "other.so", "model.onnx")
        self.run("kiln", "run", "other.so", "-i", "x.npy", "-o", "z.npy")
        assert_matches(np.load(self.folder / "z.npy"), dense_reference(dense_input()))
        assert self.run("kiln", "--version").split() == ["TensorKiln", kiln.__version__]

    def check_only_runs(self):
        subprocess.run([sys.executable, "-c", COMPILE], cwd=self.folder, check=True)
        self.check_running()
        for use in ("compile('model.onnx')", "parse('')", "tune('model.onnx', 'r.json')", "Builder", "ops"):
            failure = self.attempt("python", "-c", f"import tensorkiln; tensorkiln.{use}").stderr
            assert "Error: this needs TensorKiln's compiler" in failure
        self.run("python", "-c", "from tensorkiln import *; import tensorkiln; help(tensorkiln)")
        assert self.attempt("python", "-m", "tensorkiln").stderr.startswith("error: this needs TensorKiln's")


def follow(code, clone, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables = {**inherited, "KILN_VENV": sys.prefix, "REPOSITORY": clone.as_uri(), **variables}
    subprocess.run(["bash", "-euxc", code], cwd=clone, env=variables, check=True)
