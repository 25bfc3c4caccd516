"""Random graphs through the GPU schedules, held against ONNX Runtime or the evaluator.

They run on OpenCL, or on the GPU target that KILN_TEST_GPU names.
"""

import pytest

from helpers.gpu_check import GPU
from helpers.random_graphs import check, generate, report, shrink
from helpers.sampling import seeds
from helpers.schedule_cases import CHAINS, SINGLE, mixture
from helpers.schedule_check import check_random

pytestmark = pytest.mark.gpu


@seeds(4)
@pytest.mark.parametrize("case", [*SINGLE, *CHAINS, mixture])
def test_random_graph(case, seed):
    check_random(case, seed, [GPU])


@seeds(6)
def test_graph_of_any_operators(seed, tmp_path):
    recipe = generate(seed)
    if failure := check(recipe, GPU, subjects=[0 if seed % 5 == 4 else 3]):
        pytest.fail(report(*shrink(recipe, failure, GPU), tmp_path))
