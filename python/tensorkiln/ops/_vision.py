"""Reading images between their pixels, and working with boxes."""

from __future__ import annotations

from .._compiler import Builder as Native
from .._graph.step import as_value, like, native, op
from .._graph.value import Dimension, Operand, Value
from . import _declared

SUBJECT = "Images"


@op
def region_align(
    x: Value,
    boxes: Operand,
    images: Operand,
    bins: tuple[int, int],
    *,
    scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = True,
) -> Value:
    """RoI align of `boxes` [regions, 4], each in the image that `images` [regions] gives.

    Each bin takes `samples` bilinear samples along each axis; with 0, as many as it has pixels.
    """
    options = bins, scale, samples, bool(half_pixel)
    return native(Native.region_align, x, like(x, boxes), as_value(images), *options)


@op
def suppress(
    boxes: Value, scores: Operand, limit: Dimension, max_overlap: Operand, min_score: Operand | None = None
) -> Value:
    """Non-maximum suppression of corner `boxes` [batch, count, 4] by `scores` [batch, classes, count].

    The result is int64[batch, classes, limit]: the positions of the kept boxes, the best first, and then -1.
    """
    return _declared.suppress(boxes, scores, max_overlap, limit, min_score)
