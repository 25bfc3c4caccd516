"""Random graphs on every target. For a longer hunt, see schedule_check."""

import pytest

from schedule_cases import CHAINS, SINGLE, mixture
from schedule_check import check_random, seeds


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
