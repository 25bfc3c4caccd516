"""Functions that are made of matrix products."""

from __future__ import annotations

from .._compiler import Builder as Native
from .._graph.step import dtype_of, like, native, op, size
from .._graph.value import Dimension, Operand, Value
from .._support.errors import ModelError
from ._declared import matmul
from ._elementwise import cast
from ._movement import transpose

SUBJECT = "Products"


@op
def dense(x: Value, weights: Operand, bias: Operand | None = None) -> Value:
    """x @ weights.T + bias, for weights [outputs, inputs]."""
    product = matmul(x, transpose(like(x, weights), [1, 0]))
    return product if bias is None else product + bias


@op
def fourier(
    x: Value, length: Dimension | None = None, *, inverse: bool = False, one_sided: bool = False
) -> Value:
    """The discrete Fourier transform of x[..., samples, parts], with 1 part if it is real and 2 if not.

    The input is cut or padded to `length`. A `one_sided` spectrum is that of a real signal.
    """
    if x.ndim < 2:
        raise ModelError(f"needs an axis of samples and one of parts, not {x}")
    samples = 2 * (x.shape[-2] - 1) if inverse and one_sided else x.shape[-2]
    options = samples if length is None else size(length), bool(inverse), bool(one_sided)
    return cast(native(Native.fourier, x, *options), dtype_of(x))
