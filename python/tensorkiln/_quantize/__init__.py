"""Makes a quantised module from a float one.

`layers` finds what has weights, `statistics` watches the samples pass, `encodings` decides how each product's
data becomes bytes, `weights` rounds the weights to suit, `rewriting` writes the graph, and `search` finds the
layers that must stay in float. `blocks` quantises weights alone.
"""

from __future__ import annotations

import logging
import math
from numbers import Real

from .. import _compiler
from .._module import Module
from .._support.errors import InputError
from .blocks import BITS, quantize_weights
from .defaults import fix_default_weights
from .layers import survey
from .plan import make_plan
from .report import Report, describe
from .samples import read_samples
from .search import Judge, meet_tolerance

# An error that deserves a warning although no tolerance was asked for.
_LARGE_ERROR = 0.1
# The entry of the metadata by which `kiln verify` can quantise the original in the same way.
_RECIPE_KEY = "tensorkiln.quantized"


def quantize(
    module: Module, samples: object = None, *, weights: str | None = None, tolerance: float | None = None
) -> Module:
    """Gives a module whose products run in narrow integers.

    With `weights`, "int4" or "int8", the matrices of products and lookups are rounded in blocks, and stay
    that small in the artifact and in memory. Their data is rounded to bytes as the model runs. Samples are
    then optional, and make 4 bits more accurate.

    Without it, convolutions and matrix products get 8-bit weights and data, calibrated on the samples. With
    `tolerance`, the layers that hurt most stay in float until max |error| / max |reference| is within it for
    every output on every sample.

    `samples` are typical inputs: an iterable of dictionaries as `Model.run` takes them, of arrays for a model
    with one input, or of .npy and .npz files.

    Inputs with defaults that serve as weights become constants, unless a sample gives them other values.

    The logger "tensorkiln" is told the error and what stayed in float. Its record's `report` has the details.
    """
    result, report = quantize_and_report(module, samples, tolerance, weights)
    if tolerance is None:
        is_notable = (report.error or 0) > _LARGE_ERROR or report.count("float") == len(report.layers)
    else:
        is_notable = report.count("float") > 0
    level = logging.WARNING if is_notable else logging.INFO
    logging.getLogger("tensorkiln").log(level, "%s", report.text(), extra={"report": report.as_dictionary()})
    return result


quantize.__module__ = "tensorkiln"


def quantize_and_report(
    module: Module, samples: object, tolerance: float | None, weights: str | None = None
) -> tuple[Module, Report]:
    _check_arguments(module, samples, tolerance, weights)
    limit = None if tolerance is None else float(tolerance)

    def work() -> tuple[Module, Report]:
        fixed, given = fix_default_weights(module, [] if samples is None else read_samples(module, samples))
        if weights is not None:
            return quantize_weights(fixed, weights, given)
        judge = Judge(fixed, given)
        plan = make_plan(survey(fixed), given)
        outcome = meet_tolerance(plan, judge, math.inf if limit is None else limit)
        return outcome.module, describe(plan, outcome, len(given), limit)

    result, report = _compiler.with_progress(work)
    if report.count("float") == len(report.layers):
        return result, report
    is_repeatable = samples is None and _RECIPE_KEY not in module.metadata
    recipe = weights if weights is not None and is_repeatable else "yes"
    return result.replace(metadata={**result.metadata, _RECIPE_KEY: recipe}), report


def _check_arguments(module: object, samples: object, tolerance: float | None, weights: object) -> None:
    if not isinstance(module, Module):
        raise InputError(
            f"quantize takes a Module, as from tensorkiln.from_onnx, not {type(module).__name__}"
        )
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_number and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance must be a finite number that is not negative, not {tolerance!r}")
    if weights is None and samples is None:
        raise InputError('quantize needs samples, or else weights="int4" or "int8"')
    if weights is not None and not (isinstance(weights, str) and weights in BITS):
        raise InputError(f'weights must be "int4" or "int8", not {weights!r}')
    if weights is not None and tolerance is not None:
        raise InputError(
            "a tolerance is only for quantising weights and data together; leave out one of the two"
        )
