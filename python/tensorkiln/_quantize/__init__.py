"""Makes an int8 module from a float one.

`layers` finds what has weights, `statistics` watches the samples pass, `encodings` decides how each product's
data becomes bytes, `weights` rounds the weights to suit, `rewriting` writes the graph, and `search` finds the
layers that must stay in float.
"""

from __future__ import annotations

import logging
import math
from numbers import Real

from .. import _compiler
from .._module import Module
from .._support.errors import InputError
from .layers import survey
from .plan import make_plan
from .report import Report, describe
from .samples import read_samples
from .search import Judge, meet_tolerance

# An error that deserves a warning although no tolerance was asked for.
_LARGE_ERROR = 0.1


def quantize(module: Module, samples: object, *, tolerance: float | None = None) -> Module:
    """Gives a module whose convolutions and matrix products run in 8-bit integers.

    `samples` are typical inputs: an iterable of dictionaries as `Model.run` takes them, of arrays for a model
    with one input, or of .npy and .npz files. With `tolerance`, the layers that hurt most stay in float until
    max |error| / max |reference| is within it for every output on every sample.

    The logger "tensorkiln" is told the error and what stayed in float. Its record's `report` has the details.
    """
    result, report = quantize_and_report(module, samples, tolerance)
    if tolerance is None:
        is_notable = report.error > _LARGE_ERROR or not report.count("int8")
    else:
        is_notable = report.count("float") > 0
    level = logging.WARNING if is_notable else logging.INFO
    logging.getLogger("tensorkiln").log(level, "%s", report.text(), extra={"report": report.as_dictionary()})
    return result


quantize.__module__ = "tensorkiln"


def quantize_and_report(module: Module, samples: object, tolerance: float | None) -> tuple[Module, Report]:
    if not isinstance(module, Module):
        raise InputError(
            f"quantize takes a Module, as from tensorkiln.from_onnx, not {type(module).__name__}"
        )
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_number and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance must be a finite number that is not negative, not {tolerance!r}")
    limit = None if tolerance is None else float(tolerance)

    def work() -> tuple[Module, Report]:
        given = read_samples(module, samples)
        judge = Judge(module, given)
        plan = make_plan(survey(module), given)
        outcome = meet_tolerance(plan, judge, math.inf if limit is None else limit)
        return outcome.module, describe(plan, outcome, len(given), limit)

    return _compiler.with_progress(work)
