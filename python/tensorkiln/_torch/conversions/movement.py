"""Views, and other operators that only move elements."""

import functools
import math
from collections.abc import Sequence

from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._compiler import Value, size_max, size_min
from ..._graph.sizes import from_start, slice_bound
from ..._support.errors import ModelError
from .. import memory
from ..call import Call, converts
from ..tensors import Operand, Size


@converts("view _unsafe_view unsqueeze")
def _view(call: Call, x: Value, *_: object) -> Value:
    return call.builder.reshape(x, call.shape)


@converts("squeeze squeeze.dim squeeze.dims")
def _squeeze(call: Call, x: Value, axes: int | list[int] | None = None) -> Value:
    """PyTorch has kept each axis whose size varies, and a rank cannot change from run to run."""
    chosen = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    for axis in chosen if x.rank > 0 else []:
        if not statically_known_true(call.example(0).shape[axis] == 1):
            message = f"keeps axis {axis}, which PyTorch would drop because its size is 1 in this run"
            call.builder.require(size_max(x.shape[axis] - 1, 1 - x.shape[axis]) - 1, message, [])
    return _view(call, x)


@converts("view.dtype")
def _reinterpret(call: Call, x: Value, _dtype: object) -> Value:
    if call.example(0).element_size() != call.result.element_size() or "bool" in (x.dtype, call.dtype):
        raise ModelError(f"cannot view {x.dtype} as {call.dtype}: only numbers of one width are supported")
    return call.builder.bitcast(x, call.dtype)


@converts("expand")
def _expand(call: Call, x: Value, _sizes: object) -> Value:
    return call.builder.broadcast_to(x, call.shape)


@converts("permute")
def _permute(call: Call, x: Value, axes: list[int]) -> Value:
    return call.builder.transpose(x, axes)


def _slice_start(start: Size | None, size: Size) -> Size:
    return 0 if start is None else slice_bound(start, size)


@converts("slice.Tensor")
def _slice(call: Call, x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> Value:
    size = x.shape[axis]
    first = _slice_start(start, size)
    if call.scope.symbols.unknowns(call.result.shape[axis]):
        last = size if end is None else _slice_start(end, size)
        return call.builder.slice(x, axis, first, (size_max(last - first, 0) + step - 1) // step, step)
    return call.builder.slice(x, axis, first, call.shape[axis], step)


@converts("select.int")
def _select(call: Call, x: Value, axis: int, index: Size) -> Value:
    return call.builder.reshape(
        call.builder.slice(x, axis, from_start(index, x.shape[axis]), 1, 1), call.shape
    )


@converts("split_with_sizes")
def _split(call: Call, x: Value, sizes: list[Size], axis: int) -> list[Value]:
    return [call.builder.slice(x, axis, sum(sizes[:i]), size, 1) for i, size in enumerate(sizes)]


@converts("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, part: Value, axis: int, start: Size | None, _end: object, step: Size
) -> Value:
    builder, size, count = call.builder, x.shape[axis], part.shape[axis]
    first, part = _slice_start(start, size), call.value(part, x.dtype)
    if count == 0:
        return x
    if step == 1:
        after = builder.slice(x, axis, first + count, size - first - count, 1)
        return _concatenate(call, [builder.slice(x, axis, 0, first, 1), part, after], axis)
    offsets = call.apply("sub", builder.iota(size), first)
    nearest = call.apply("min", call.apply("max", call.apply("div", offsets, step), 0), count - 1)
    is_written = call.apply("equal", call.apply("mul", nearest, step), offsets)
    return call.apply("select", call.along(is_written, axis, x.rank), builder.gather(part, nearest, axis), x)


@converts("select_scatter")
def _select_scatter(call: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    return _slice_scatter(call, x, call.builder.unsqueeze(part, [axis]), axis, index, None, 1)


@converts("cat")
def _concatenate(call: Call, parts: list[Value], axis: int) -> Value:
    # An empty vector may be joined to a tensor of any rank.
    kept = [call.value(x, call.dtype) for x in parts if x.rank == call.result.dim() and x.shape[axis] != 0]
    return call.builder.concat(kept, axis) if kept else call.full(call.shape, 0, call.dtype)


@converts("flip")
def _flip(call: Call, x: Value, axes: list[int]) -> Value:
    for axis in axes if x.rank > 0 else []:
        x = call.builder.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@converts("repeat")
def _repeat(call: Call, x: Value, counts: list[Size]) -> Value:
    shape = [*[1] * (len(counts) - x.rank), *x.shape]
    spaced = call.builder.reshape(x, [size for old in shape for size in (1, old)])
    tiled = call.builder.broadcast_to(
        spaced, [size for pair in zip(counts, shape, strict=True) for size in pair]
    )
    return call.builder.reshape(tiled, call.shape)


def _pads(x: Value, amounts: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """PyTorch lists the last axis first."""
    unpadded: list[Size] = [0] * (x.rank - len(amounts) // 2)
    return [*unpadded, *amounts[-2::-2]], [*unpadded, *amounts[::-2]]


@converts("constant_pad_nd")
def _pad(call: Call, x: Value, amounts: list[Size], fill: Operand) -> Value:
    return call.builder.pad(x, *_pads(x, amounts), call.value(fill, x.dtype))


def _pad_from_input(op: str, call: Call, x: Value, amounts: list[Size]) -> Value:
    # PyTorch pads before it crops.
    grown = call.builder.pad_from_input(op, x, *_pads(x, [size_max(amount, 0) for amount in amounts]))
    return _pad(call, grown, [size_min(amount, 0) for amount in amounts], 0)


for _name, _op in (("reflection", "pad_reflect"), ("replication", "pad_edge")):
    converts(f"{_name}_pad1d {_name}_pad2d {_name}_pad3d")(functools.partial(_pad_from_input, _op))


def storage_of(call: Call) -> Value:
    """The memory behind the first argument, as a vector."""
    node = memory.base_of(call.node.args[0])
    example, x = node.meta["val"], call.scope.values[node]
    order = memory.axis_order(example)
    if not memory.is_dense(example):
        raise ModelError("reads the memory behind a tensor that is not dense, which a model cannot see")
    return call.builder.reshape(call.builder.transpose(x, order), [math.prod(x.shape)])


def strided_positions(call: Call, sizes: list[Size], strides: list[Size], offset: Size | None) -> Value:
    if offset is None:
        offset = call.scope.symbols.size(call.example(0).storage_offset())
    positions = call.value(offset, "int64")
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        steps = call.apply("mul", call.builder.iota(size), stride)
        positions = call.apply("add", positions, call.along(steps, axis, len(sizes)))
    return positions


@converts("as_strided")
def _as_strided(call: Call, _x: Value, sizes: list[Size], strides: list[Size], offset: Size | None) -> Value:
    return call.builder.gather(storage_of(call), strided_positions(call, sizes, strides, offset), 0)


@converts("resize")
def _resize(call: Call, x: Value, _sizes: object) -> Value:
    count = math.prod(x.shape)
    flat = _pad(call, call.builder.reshape(x, [count]), [0, math.prod(call.shape) - count], 0)
    return call.builder.reshape(flat, call.shape)


@converts("unfold unfold_copy")
def _unfold(call: Call, x: Value, axis: int, length: Size, step: Size) -> Value:
    if x.rank == 0 or length == 0:
        return call.builder.broadcast_to(x, call.shape) if x.rank == 0 else call.full(call.shape, 0, x.dtype)
    axis %= x.rank
    frames = call.builder.frames(x, axis, length, step)
    return call.builder.transpose(frames, [*range(axis + 1), *range(axis + 2, frames.rank), axis + 1])
