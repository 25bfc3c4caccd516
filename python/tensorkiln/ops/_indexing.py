"""Reading and writing by position. A negative one counts from the end; one out of range fails the run."""

from __future__ import annotations

import operator
from typing import Any, Literal

from .._compiler import Builder as Native
from .._graph import constants
from .._graph.sizes import from_start, slice_range
from .._graph.step import as_value, dtype_of, emit, like, native, op, require_equal, size, wrap
from .._graph.types import Size
from .._graph.value import Operand, Value
from .._support.errors import InputError, ModelError
from . import _declared
from ._declared import broadcast_to, gather
from ._movement import flatten, reshape

SUBJECT = "Indexing"


@op
def scatter_elements(
    x: Value,
    indices: Operand,
    updates: Operand,
    axis: int = 0,
    *,
    reduction: Literal["none", "add", "mul", "min", "max"] = "none",
) -> Value:
    """x with `updates` written, or combined by `reduction`, where gather_elements would read."""
    indices = as_value(indices)
    if not isinstance(updates, Value):
        updates = broadcast_to(like(x, updates), indices.shape)
    return _declared.scatter_elements(x, indices, updates, axis, reduction=reduction)


@op
def nonzero(x: Value) -> Value:
    """The indices of the elements that are not zero, as int64[rank, count]."""
    return native(Native.nonzero, x)


@op
def index(x: Value, key: object) -> Value:
    """x[key], with integers, slices, None, ..., and at most one tensor of positions or bools."""
    entries = _spell_out(list(key) if isinstance(key, tuple) else [key], x.ndim)
    if sum(isinstance(entry, Value) and entry.ndim > 0 for entry in entries) > 1:
        raise InputError("only one index may be a tensor\n  hint: use ops.gather_nd")
    x, tensors = _take_ranges(x, entries)
    for axis, tensor in reversed(tensors):
        x = _take_masked(x, tensor, axis) if _is_mask(tensor) else gather(x, tensor, axis)
    return x


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Value) and dtype_of(entry) == "bool"


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _spell_out(entries: list[Any], rank: int) -> list[Any]:
    """Makes constants of lists, and replaces the ellipsis by whole slices."""
    entries = [wrap(constants.from_array(entry)) if isinstance(entry, list) else entry for entry in entries]
    if any(isinstance(entry, bool) or (_is_mask(entry) and entry.ndim == 0) for entry in entries):
        raise InputError("a single bool is not an index")
    ellipses = [place for place, entry in enumerate(entries) if entry is ...]
    missing = rank - sum(map(_axes_used, entries))
    if missing < 0 or len(ellipses) > 1:
        raise ModelError("has more indices than axes" if missing < 0 else "has more than one ellipsis")
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * missing, *entries[place + 1 :]]


def _take_ranges(x: Value, entries: list[Any]) -> tuple[Value, list[tuple[int, Value]]]:
    """Applies all entries but the tensors, which come back with their axes in the result."""
    ranges: list[tuple[Size, Size, Size]] = []
    shape: list[Size] = []
    tensors = []
    for entry in entries:
        extents = x.shape[len(ranges) :][: _axes_used(entry)]
        if entry is None:
            shape.append(1)
        elif isinstance(entry, Value):
            tensors.append((len(shape), entry))
            ranges += [(0, 1, extent) for extent in extents]
            shape += extents
        elif isinstance(entry, slice):
            ranges.append(_range_of(entry, extents[0]))
            shape.append(ranges[-1][2])
        else:
            ranges.append((from_start(size(entry), extents[0]), 1, 1))
    if ranges != [(0, 1, extent) for extent in x.shape]:
        starts, steps, lengths = map(list, zip(*ranges, strict=True))
        x = emit("slice", x, starts=starts, steps=steps, sizes=lengths)
    return x if tuple(shape) == x.shape else reshape(x, shape), tensors


def _range_of(entry: slice, extent: Size) -> tuple[Size, Size, Size]:
    step = 1 if entry.step is None else operator.index(entry.step)
    if step == 0:
        raise ModelError("has a step of 0")
    start, stop = (None if bound is None else size(bound, signed=True) for bound in (entry.start, entry.stop))
    first, length = slice_range(start, stop, step, extent)
    return first, step, length


def _take_masked(x: Value, mask: Value, axis: int) -> Value:
    for given, extent in zip(mask.shape, x.shape[axis:], strict=False):
        require_equal(given, extent, "has a mask of size {} for an axis of size {}")
    return gather(flatten(x, axis, axis + mask.ndim - 1), flatten(nonzero(flatten(mask))), axis)
