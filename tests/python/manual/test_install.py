"""Installs as the manual says, from a fresh clone of the last commit, and works in clean environments."""

import re
import subprocess

import pytest

import tensorkiln as kiln
from helpers import tiny_models
from manual.environments import follow
from manual.pages import INSTALLING, sample

pytestmark = pytest.mark.install


def test_demo(clone):
    demo, tests = sample(*INSTALLING["demo"]).splitlines()
    assert tests.startswith("scripts/test ")  # That is CI's own job.
    follow(demo, clone)


@pytest.mark.parametrize("source", ["checkout", "url"])
def test_pip_install(environment, source):
    environment.follow(source)
    environment.check_main_job()


def test_runtime_from_url(environment):
    environment.follow("runtime")
    environment.check_only_runs()


def test_c_library(clone, tmp_path):
    cache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    follow(sample(*INSTALLING["library"]), clone, HOME=str(tmp_path), CCACHE_DIR=cache)
    assert not re.search("^LLVM", (clone / "build-runtime" / "CMakeCache.txt").read_text(), re.MULTILINE)
    kiln.compile(tiny_models.dense()).save(tmp_path / "model.so")
    build = (
        f"cmake -S examples -B {tmp_path} -DCMAKE_PREFIX_PATH={tmp_path}/.local && cmake --build {tmp_path}"
    )
    follow(f"{build} && {tmp_path}/serve {tmp_path}/model.so", clone)
