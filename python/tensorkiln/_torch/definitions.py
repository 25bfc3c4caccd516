"""Operators written with other PyTorch operators, where PyTorch has no such definition that we can use."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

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


@_defines(aten.diagonal_copy.default)
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = _diagonal_indices(matrices, offset)
    return matrices[..., rows, columns]


DEFINITIONS[aten.diagonal.default] = _diagonal


@_defines(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    indices = [*[None] * (x.dim() - 2), *_diagonal_indices(matrices, offset)]
    return aten.index_put(matrices, indices, part).movedim((-2, -1), (dim1, dim2))


@_defines(aten.unfold.default, aten.unfold_copy.default)
def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if x.dim() == 0:
        return x.expand(size).clone()
    dim %= x.dim()
    starts = torch.arange((x.shape[dim] - size) // step + 1) * step
    return aten.index(x, [*[None] * dim, starts[:, None] + torch.arange(size)]).movedim(dim + 1, -1)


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
    return torch.where(b.isnan() | (a > b), a, b)


@_defines(aten.fmin.default)
def _fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b.isnan() | (a < b), a, b)


@_defines(aten.round.decimals)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    wide, factor = x.to(torch.promote_types(x.dtype, torch.float32)), 10 ** abs(decimals)
    return ((wide * factor).round() / factor if decimals >= 0 else (wide / factor).round() * factor).to(
        x.dtype
    )
