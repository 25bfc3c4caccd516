"""What it means for a model's outputs to match ONNX Runtime's."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ..engines import TOLERANCE, Outputs, Runner, onnxruntime_runner, relative_error
from ..zoo import Arrays
from .files import made

_DRIFTS_ALLOWED = 3


def _distance(actual: Outputs, expected: Outputs) -> float:
    if [array.shape for array in actual] != [array.shape for array in expected]:
        return np.inf
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs]))


@dataclass(frozen=True)
class Check:
    name: str
    meaning: str
    measure: Callable[[Outputs, Outputs], float]
    least_limit: float

    def limit(self, peer: Runner, feed: Arrays, expected: Outputs) -> float:
        """A model may amplify rounding beyond the usual limit. That shows in how far the peer's own outputs
        move when the inputs do by a unit in the last place."""
        moved = {name: np.nextafter(x, 2 * x) if x.dtype.kind == "f" else x for name, x in feed.items()}
        drift = self.measure(peer(moved), expected)
        return max(self.least_limit, _DRIFTS_ALLOWED * drift if np.isfinite(drift) else 0)


ELEMENTS = Check("max", "max |error| / max |reference|", relative_error, TOLERANCE)
# Activations near a tie are rightly quantised either way.
QUANTISED = Check("norm", "|error| / |reference|", _distance, 0.1)


def cut(path: Path, tensors: tuple[str, ...], feed: Arrays) -> tuple[Path, Arrays]:
    """A copy of the model in which the tensors are outputs and their users read inputs instead, and a feed
    that has ONNX Runtime's values for those. Each part is then checked without the rounding of the last."""

    def expose(draft: Path) -> None:
        model = onnx.load(path)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
        onnx.save(model, draft)

    exposed = made(f"{path.stem}-exposed-{_digest(tensors)}.onnx", expose)
    values = onnxruntime_runner(exposed, 0)(feed)[-len(tensors) :]
    given = {f"{name}.given": value for name, value in zip(tensors, values, strict=True)}
    shapes = [[size if size <= 2 else None for size in value.shape] for value in values]

    def sever(draft: Path) -> None:
        model = onnx.load(exposed)
        for node in model.graph.node:
            node.input[:] = [f"{name}.given" if name in tensors else name for name in node.input]
        for (name, value), shape in zip(given.items(), shapes, strict=True):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        onnx.save(model, draft)

    return made(f"{path.stem}-cut-{_digest((tensors, shapes))}.onnx", sever), feed | given


def _digest(recipe: object) -> str:
    return f"{zlib.crc32(repr(recipe).encode()):08x}"
