"""Suites that are too large for every run take a sample, which changes with the commit.

Each draws from a finite population that can be run whole, so that no commit meets an untried case by chance.
A suite that takes one case in n has seen them all after any n successive values of KILN_TEST_SEED.
"""

import math
import os
import subprocess
import zlib

import pytest

from helpers.paths import ROOT, TESTS

# The random suites take turns at this many ranges of seeds.
RANGES = 3


def revision(root, tests):
    """The commit, or else the tests' own text: in an archive, or inside another project's repository."""
    if (root / ".git").exists():
        try:
            return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            pass
    return b"".join(path.read_bytes() for path in sorted(tests.rglob("*.py")))


SEED = int(os.environ.get("KILN_TEST_SEED") or zlib.crc32(revision(ROOT, TESTS)) % 1_000_000)


def is_drawn(name, one_in):
    """Each case is drawn by its own name, so that adding one does not change the others' turns."""
    return zlib.crc32(name.encode()) % one_in == SEED % one_in


def drawn(names, one_in):
    return [name for name in names if is_drawn(name, one_in)]


def drawn_or_long(names, one_in):
    """Parameters for a test, of which scripts/test-models runs those that scripts/test leaves out."""
    return [pytest.param(name, marks=[] if is_drawn(name, one_in) else [pytest.mark.long]) for name in names]


def seeds(count, first=0):
    """Gives a test `count` values of `seed`, times KILN_TEST_SCALE."""
    start = first + SEED % RANGES * count
    total = math.ceil(count * float(os.environ.get("KILN_TEST_SCALE", "1")))
    return pytest.mark.parametrize("seed", range(start, start + total))
