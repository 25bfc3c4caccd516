"""Each GPU schedule under Oclgrind, a simulator that reports races, stray accesses and divergent barriers.

It mistakes integers of a few bits, which its optimiser can make. Before believing a complaint about a
condition, try the build option -cl-opt-disable.
"""

import pytest

from gpu.cases import CASES, TILED
from helpers.gpu_check import OCLGRIND, Build, build_with_other_tilings, simulate, with_tf32
from helpers.sampling import seeds
from helpers.schedule_check import assert_close, reference

pytestmark = pytest.mark.skipif(not OCLGRIND.exists(), reason="Oclgrind is not installed")


def assert_clean(build):
    for feed in build.graph.feeds():
        complaints, outputs = simulate(build.artifact, feed)
        assert complaints == ""
        assert_close([outputs[y.name] for y in build.graph.outputs], reference(build.graph.model())(feed))


@pytest.mark.parametrize("name", CASES)
def test_schedule_is_clean(name, tmp_path):
    case = CASES[name]
    build = Build(case.graph(), with_tf32("opencl", case.tf32), tmp_path)
    case.assert_chosen(build.descriptions)
    assert_clean(build)


@seeds(1)
@pytest.mark.parametrize("name", [name for name in TILED if name != "symbolic_sizes"])
def test_a_tiling_for_a_large_card_is_clean(name, seed, tmp_path):
    """The tiles for symbolic sizes are large, and take too long to simulate."""
    case = CASES[name]
    target = with_tf32("opencl:sm_90", case.tf32)
    assert_clean(build_with_other_tilings(case.graph(), target, tmp_path, f"{name} {seed}"))


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [("-Dbarrier(fence)=", "data race at local memory"), ("-Dget_group_id(axis)=99", "Invalid read")],
)
def test_a_broken_kernel_is_caught(sabotage, complaint, tmp_path):
    build = Build(CASES["transpose"].graph(), "opencl", tmp_path)
    assert complaint in simulate(build.artifact, next(build.graph.feeds()), sabotage)[0]


@pytest.mark.parametrize("name", ["matmul", "masked_attention"])
def test_a_copy_that_is_not_awaited_is_caught(name, tmp_path):
    build = Build(CASES[name].graph(), "opencl", tmp_path)
    feed = next(build.graph.feeds())
    [actual] = simulate(build.artifact, feed, "-DAWAIT_COPIES(n)=")[1].values()
    with pytest.raises(AssertionError):
        assert_close([actual], reference(build.graph.model())(feed))
