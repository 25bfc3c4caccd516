"""Seeded random graphs, each held against the evaluator at every level and against ONNX Runtime.

scripts/random-graphs runs any number of them, on any target.
"""

from .compare import Failure, check
from .generate import generate
from .shrink import report, shrink

__all__ = ["Failure", "check", "generate", "report", "shrink"]
