import subprocess

import pytest

from helpers.paths import ROOT
from manual.environments import Environment


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


@pytest.fixture
def environment(tmp_path, clone):
    return Environment(tmp_path, clone)
