"""Operators written with other PyTorch operators, where PyTorch has no such definition that we can use."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import get_decompositions

aten = torch.ops.aten
_Function = TypeVar("_Function", bound=Callable[..., Any])

DEFINITIONS: dict[Any, Callable[..., Any]] = {}


def _defines(*operators: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        DEFINITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


def _diagonal_indices(matrices: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    row, column = max(-offset, 0), max(offset, 0)
    length = torch.sym_min(matrices.shape[-2] - row, matrices.shape[-1] - column)
    steps = torch.arange(torch.sym_max(length, 0))
    return steps + row, steps + column


@_defines(aten.diagonal.default, aten.diagonal_copy.default)
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = _diagonal_indices(matrices, offset)
    return matrices[..., rows, columns]


@_defines(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    indices = [*[None] * (x.dim() - 2), *_diagonal_indices(matrices, offset)]
    return aten.index_put(matrices, indices, part).movedim((-2, -1), (dim1, dim2))


@_defines(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, p: float, _mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


@_defines(aten._pdist_forward.default)
def _pairwise_distances(x: Tensor, p: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[rows] - x[columns], p, dim=-1)


@_defines(aten.copysign.Tensor, aten.copysign.Scalar)
def _copy_sign(x: Tensor, sign: Tensor | float) -> Tensor:
    dtype = torch.result_type(x, sign)
    magnitude = x.to(dtype if dtype.is_floating_point else torch.get_default_dtype()).abs()
    return torch.where(torch.as_tensor(sign).signbit(), -magnitude, magnitude)


@_defines(aten.fmax.default)
def _fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b.isnan() | (a >= b), a, b)


@_defines(aten.fmin.default)
def _fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b.isnan() | (a <= b), a, b)


@_defines(aten.round.decimals)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    wide, factor = x.to(torch.promote_types(x.dtype, torch.float32)), 10.0 ** abs(decimals)
    return ((wide * factor).round() / factor if decimals >= 0 else (wide / factor).round() * factor).to(
        x.dtype
    )


def _shift_negative_indices(operator: Any, direction: int) -> None:
    """Keeps PyTorch's definition, but moves each negative index by the size of its axis first."""
    definition = get_decompositions([operator])[operator]

    @_defines(operator)
    def define(x: Tensor, dim: int, index: Tensor, *rest: Any, **options: Any) -> Any:
        size = x.shape[dim] if x.dim() > 0 else 1
        return definition(x, dim, torch.where(index < 0, index + direction * size, index), *rest, **options)


# These refuse a negative index, but are defined by index_put, which would count it from the end.
_shift_negative_indices(aten.index_add.default, -1)
_shift_negative_indices(aten.index_copy.default, -1)
# These count it from the end, but are defined by index_copy.
_shift_negative_indices(aten.index_fill.int_Scalar, 1)
_shift_negative_indices(aten.index_fill.int_Tensor, 1)


@_defines(aten.one_hot.default)
def _one_hot(x: Tensor, num_classes: int) -> Tensor:
    """Looking each class up refuses those that do not exist."""
    classes = torch.arange(num_classes, device=x.device)
    return (classes.index_select(0, x.flatten()).view(*x.shape, 1) == classes).long()


@_defines(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # Position 0 is a spare, read where the mask is false.
    positions = mask.flatten().cumsum(0).view(mask.shape) * mask
    return torch.where(
        mask, torch.cat([source.new_zeros(1), source.flatten()])[positions.flatten()].view(x.shape), x
    )


@_defines(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Only gradients need the results after the first."""
    count, spare = indices.shape[0], offsets.shape[0] - include_last_offset
    starts = torch.zeros(count + 1, dtype=torch.int64).index_add(
        0, offsets, torch.ones_like(offsets, dtype=torch.int64)
    )
    bags = torch.where(indices == padding, spare, starts.cumsum(0)[:count] - 1)
    rows = aten.embedding(table, indices, -1, scales_gradient)
    rows = rows if weights is None else rows * weights[:, None]
    pooled = table.new_zeros(spare + 1, table.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return pooled[:spare], offsets.new_empty(0), offsets.new_empty(0), offsets.new_empty(0)


def _spread_gradient(gradient: Tensor, x: Tensor, pool_axis: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Averaging is a matrix product along each axis, and pooling the identity shows the matrix."""
    rows, columns = (
        pool_axis(torch.eye(x.shape[axis], dtype=x.dtype)[:, None, None], axis)[:, 0, 0] for axis in (-2, -1)
    )
    return rows @ gradient @ columns.t()


@_defines(aten._adaptive_avg_pool2d_backward.default)
def _adaptive_average_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    return _spread_gradient(
        gradient, x, lambda eye, axis: aten._adaptive_avg_pool2d(eye, [1, gradient.shape[axis]])
    )


@_defines(aten.avg_pool2d_backward.default)
def _average_gradient(
    gradient: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    def pool_axis(eye: Tensor, axis: int) -> Tensor:
        size, step, pad = (sizes[axis % len(sizes)] for sizes in (kernel, stride or kernel, padding))
        return aten.avg_pool2d(eye, [1, size], [1, step], [0, pad], ceil_mode, count_padding, divisor and 1)

    return _spread_gradient(gradient, x, pool_axis) / (divisor or 1)


@_defines(aten.convolution_backward.default)
def _convolution_gradients(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: object,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    def crop(tensor: Tensor, like: Tensor) -> Tensor:
        return tensor[(..., *map(slice, like.shape[2:]))]

    extra = [0 if transposed else step - 1 for step in stride]
    of_x = aten.convolution(gradient, weight, None, stride, padding, dilation, not transposed, extra, groups)
    # The batch takes the place of the channels, and the stride that of the dilation.
    large, small = (gradient, x) if transposed else (x, gradient)
    data = large.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    of_weight = aten.convolution(
        data, small.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
    )
    of_bias = gradient.sum([0, *range(2, x.dim())])
    results = crop(of_x, x), crop(of_weight.transpose(0, 1), weight), of_bias
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True))


@_defines(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """nn.MultiheadAttention is recorded as this when it is traced without gradients."""
    query, key, value = (
        aten.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(2, 3) * query.shape[-1] ** -0.5
    if mask is not None:
        is_padding = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = aten.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


@_defines(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The same for nn.TransformerEncoderLayer."""
    in_weight, in_bias, out_weight, out_bias, use_gelu, norm_first, epsilon = rest[:7]
    norms, expand, contract = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(y, y, y, width, heads, *projections, mask, False, True, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return aten.linear((aten.gelu if use_gelu else aten.relu)(aten.linear(y, *expand)), *contract)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(aten.layer_norm(x, [width], *norm, epsilon))
        else:
            x = aten.layer_norm(x + block(x), [width], *norm, epsilon)
    return x
