"""The arguments that say how a window moves over the axes after [batch, channels], however many."""

import operator
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

from .._graph.step import sizes
from .._graph.types import Size
from .._graph.value import Dimension, Value
from .._support.errors import ModelError

Steps = int | Sequence[int]
Padding = Dimension | Sequence[Dimension | tuple[Dimension, Dimension]]

PARAMETERS = [
    Parameter("strides", Parameter.KEYWORD_ONLY, default=1, annotation="Steps"),
    Parameter("padding", Parameter.KEYWORD_ONLY, default=0, annotation="Padding"),
    Parameter("dilations", Parameter.KEYWORD_ONLY, default=1, annotation="Steps"),
]


def window_attributes(rank: int, strides: Steps, padding: Padding, dilations: Steps) -> dict[str, Any]:
    steps = {"strides": per_axis(rank, strides), "dilations": per_axis(rank, dilations)}
    return {**steps, **dict(zip(("pads_before", "pads_after"), pad_amounts(padding, rank), strict=True))}


def spatial_rank(x: Value) -> int:
    if x.ndim < 2:
        raise ModelError(f"needs data with a batch and a channel axis, not {x}")
    return x.ndim - 2


def per_axis(rank: int, steps: Steps) -> list[int]:
    entries = list(steps) if isinstance(steps, Sequence) else [steps] * rank
    if len(entries) != rank:
        raise ModelError(f"has the {len(entries)} entries {steps} for {rank} spatial axes")
    return list(map(operator.index, entries))


def pad_amounts(padding: Padding, rank: int) -> tuple[list[Size], list[Size]]:
    entries = padding if isinstance(padding, list | tuple) else [padding] * rank
    pairs = [entry if isinstance(entry, list | tuple) else (entry, entry) for entry in entries]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ModelError(f"needs an amount of padding, or a pair of them, for each of {rank} axes")
    before, after = (sizes([pair[side] for pair in pairs], signed=True) for side in (0, 1))
    return before, after
