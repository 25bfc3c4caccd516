"""The programs of examples/relay. Each checks its own results."""

import pytest

from benchmarks.zoo import Variant, fetch
from helpers.paths import ROOT
from relay.scripts import launch

EXAMPLES = ROOT / "examples" / "relay"


@pytest.mark.parametrize("options", [["--small"], pytest.param([], marks=pytest.mark.long)])
def test_convnext(options):
    assert "matches PyTorch" in launch(EXAMPLES / "convnext.py", *options)


@pytest.mark.parametrize(
    "variant", [Variant("vit_b_16", small=True), pytest.param(Variant("resnet50"), marks=pytest.mark.long)]
)
def test_batch(variant):
    assert "all 64 rows match" in launch(EXAMPLES / "batch.py", fetch(variant))


@pytest.mark.parametrize("backend", ["blas"])
def test_dense(backend):
    assert launch(EXAMPLES / "dense.py", "--offload", backend).count("matches NumPy") == 4


def test_tril():
    assert "both builds" in launch(EXAMPLES / "tril.py")


@pytest.mark.parametrize("every", [16, pytest.param(1, marks=pytest.mark.long)])
def test_pass_pairs(every):
    assert "784 pairs" in launch(EXAMPLES / "pass_pairs.py", "--build-every", every)
