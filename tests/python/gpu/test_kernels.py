"""Each GPU schedule is chosen where it should be, and is right."""

import re

import pytest

from gpu.cases import CASES, TILED
from helpers.gpu_check import GPU, Build, build_with_other_tilings, with_tf32
from helpers.sampling import seeds
from helpers.schedule_graph import Graph

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", CASES)
def test_schedule_is_chosen_and_right(name, tmp_path):
    case = CASES[name]
    build = Build(case.graph(), with_tf32(GPU, case.tf32), tmp_path)
    case.assert_chosen(build.descriptions)
    build.check()


def test_arguments_fit_the_least_that_opencl_promises(tmp_path):
    graph = Graph()
    total = graph.input((5, 7))
    for _ in range(40):
        total = graph.op("Add", graph.op("Mul", total, graph.input((5, 7), scale=0.5)), graph.input((5, 7)))
    build = Build(graph.output(total), "opencl", tmp_path)
    lists = re.findall(r"__kernel .* void \w+\((.*)\)", (tmp_path / "kernels.cl").read_text())
    assert 512 < max(8 * len(parameters.split(",")) for parameters in lists) <= 1024
    build.check()


@seeds(1)
@pytest.mark.parametrize("name", TILED)
def test_another_tiling_is_right(name, seed, tmp_path):
    case = CASES[name]
    build_with_other_tilings(case.graph(), with_tf32(GPU, case.tf32), tmp_path, f"{name} {seed}").check()
