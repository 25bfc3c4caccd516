"""What was quantised, what stayed in float, and the error."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .layers import Layer
from .plan import Plan
from .search import Outcome


class LayerReport(NamedTuple):
    node: str
    kind: str
    # "int4", "int6", "int8" or "float".
    precision: str
    # "calibrated" or "dynamic", for an int8 product.
    activations: str | None = None
    outliers_folded: bool = False
    # Why it stayed in float.
    reason: str | None = None


class Report(NamedTuple):
    # It is not measured if only weights are quantised.
    error: float | None
    tolerance: float | None
    samples: int
    layers: list[LayerReport]

    def count(self, precision: str) -> int:
        return sum(layer.precision == precision for layer in self.layers)

    def as_dictionary(self) -> dict[str, Any]:
        """JSON has no infinity, so such an error is None."""
        return {
            **self._asdict(),
            "error": None if self.error == math.inf else self.error,
            "kept": [layer.node for layer in self.layers if layer.precision == "float"],
            "layers": [layer._asdict() for layer in self.layers],
        }

    def text(self) -> str:
        if not self.layers:
            return "nothing was quantised: no convolution, product or large table has constant float weights"
        counts = {
            "calibrated": sum(layer.activations == "calibrated" for layer in self.layers),
            "dynamic": sum(layer.activations == "dynamic" for layer in self.layers),
            "with outliers folded": sum(layer.outliers_folded for layer in self.layers),
        }
        if self.error is None:
            counts = {f"in {bits} bits": self.count(f"int{bits}") for bits in (4, 6, 8)}
        details = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        done = len(self.layers) - self.count("float")
        return "\n".join(
            [
                f"quantised {done} of {len(self.layers)} layers{details and f' ({details})'}",
                *([] if self.error is None else [self._error_text(self.error)]),
                *(f'kept in float: "{each.node}", as {each.reason}' for each in self.layers if each.reason),
            ]
        )

    def _error_text(self, error: float) -> str:
        remark = "" if self.tolerance is None else f", within the tolerance of {self.tolerance:g}"
        if math.isinf(error):
            remark = ": an output's integers or sizes differ, or it is no longer finite"
        return f"the error is {error:.3g} on {self.samples} sample{'s' * (self.samples != 1)}{remark}"


def printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name)


def describe(plan: Plan, outcome: Outcome, samples: int, tolerance: float | None) -> Report:
    reasons = plan.obstacles | dict.fromkeys(outcome.kept, "the tolerance needs it")

    def entry(layer: Layer) -> LayerReport:
        name = printable(layer.name)
        if layer in reasons:
            return LayerReport(name, layer.kind, "float", reason=reasons[layer])
        encoding = plan.recipes[layer].encoding
        if encoding is None:
            return LayerReport(name, layer.kind, "int8")
        activations = "dynamic" if encoding.step is None else "calibrated"
        is_folded = encoding.factors is not None or encoding.shift is not None
        return LayerReport(name, layer.kind, "int8", activations, is_folded)

    return Report(outcome.error, tolerance, samples, list(map(entry, plan.survey.layers)))
