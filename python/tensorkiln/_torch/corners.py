"""Operators whose decompositions have other gradients than PyTorch gives them, at zeros or ties.

Each keeps its decomposition as its value, and takes its gradient from a formula that is otherwise unused.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_LIBRARY = torch.library.Library("tensorkiln", "FRAGMENT")
_LIBRARY.define("with_gradient(Tensor x, Tensor like) -> Tensor")
_LIBRARY.impl("with_gradient", lambda x, _like: x.clone(), "CompositeExplicitAutograd")


def _root(x: Tensor, exponent: float) -> Tensor:
    """Its gradient at 0 is 0, and not infinite."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x) ** exponent)


def _norm(y: Tensor, x: Tensor, order: float = 2, dim: Any = None, keep: bool = False, **_: Any) -> Any:
    if not isinstance(order, int | float) or order == 1 or not 0 < order < math.inf:
        return None
    x = (x.abs() if x.is_complex() else x).to(torch.promote_types(y.dtype, torch.float32))
    terms = x * x if order == 2 else x.abs() ** order if order > 1 else _root(x.abs(), order)
    return _root(terms.sum(dim, keep), 1 / order)


def _times_logarithm(logarithm: Callable[[Tensor], Tensor], pole: int, _y: Tensor, a: Any, b: Any) -> Any:
    if not isinstance(b, Tensor):
        return a * math.log(b - pole) if b > pole else None
    return a * logarithm(torch.where((b <= pole) & (a == 0), 1 + pole, b))


def _sinc(_y: Tensor, x: Tensor) -> Tensor:
    angle = torch.where(x == 0, 1, x) * math.pi
    return torch.where(x == 0, (x * math.pi) ** 2 / -6, angle.sin() / angle)


def _fill(_y: Tensor, x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """A place that is named twice counts once."""
    return torch.where(torch.zeros_like(x).index_fill(dim, index, 1) > 0, value, x)


def _sharing_ties(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a == b, (a + b) / 2, y)


# Each is given the operator's result and then its arguments. None keeps the decomposition's gradient.
_FORMULAS: dict[Any, Callable[..., Tensor | None]] = {
    aten.linalg_vector_norm.default: _norm,
    aten.xlogy.Tensor: functools.partial(_times_logarithm, torch.log, 0),
    aten.xlogy.Scalar_Other: functools.partial(_times_logarithm, torch.log, 0),
    aten.special_xlog1py.default: functools.partial(_times_logarithm, torch.log1p, -1),
    aten.special_xlog1py.other_scalar: functools.partial(_times_logarithm, torch.log1p, -1),
    aten.sinc.default: _sinc,
    aten.index_fill.int_Tensor: _fill,
    aten.fmax.default: _sharing_ties,
    aten.fmin.default: _sharing_ties,
}


def with_corners(table: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """The same decompositions, of which these operators' are marked."""
    marked = {
        op: functools.partial(_mark, table[op], _FORMULAS[op]) for op in _FORMULAS.keys() & table.keys()
    }
    return {**table, **marked}


def _mark(decomposition: Any, formula: Any, *args: Any, **kwargs: Any) -> Any:
    result = decomposition(*args, **kwargs)
    is_float = isinstance(result, Tensor) and result.is_floating_point()
    if not is_float or (like := formula(result, *args, **kwargs)) is None:
        return result
    return torch.ops.tensorkiln.with_gradient(result, like)
