"""New tensors, and copies."""

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.types import is_float
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import Operand, as_dtype, equals, full


@converts("alias clone lift_fresh_copy _to_copy prims.convert_element_type prims.copy_strided")
def _same(call: Call, x: Value, *_: object) -> Value:
    """PyTorch takes a float to a narrow integer through a wide one, so it wraps where we would saturate."""
    return as_dtype(x, "int64") if is_float(dtype_of(x)) and call.dtype in ("uint8", "int8", "int16") else x


@converts("detach complex:detach")
def _detach(call: Call, x: Value) -> Value:
    return call.without_gradient(x)


@converts("tensorkiln.with_gradient")
def _with_gradient(call: Call, x: Value, like: Value) -> Value:
    return call.with_gradient(x, lambda: like)


@converts("full full_like fill.Scalar fill.Tensor copy")
def _fill(call: Call, _like: object, content: Operand, *_: object) -> Value:
    if isinstance(content, Value) and content.ndim > call.result.dim():
        content = ops.reshape(content, content.shape[content.ndim - call.result.dim() :])
    return full(call.shape, _same(call, content) if isinstance(content, Value) else content, call.dtype)


@converts("scalar_tensor prims.scalar_tensor")
def _scalar(call: Call, number: Operand) -> Value:
    return as_dtype(number, call.dtype)


@converts("empty.memory_format empty_strided empty_permuted empty_like new_empty_strided")
def _empty(call: Call, *_: object) -> Value:
    return full(call.shape, 0, call.dtype)


@converts("arange.start_step")
def _arange(call: Call, start: Operand, _end: Operand, step: Operand) -> Value:
    dtype = "float64" if is_float(call.dtype) else "int64"
    result = as_dtype(call.builder.iota(call.shape[0]), dtype)
    if not equals(step, 1):
        result = result * as_dtype(step, dtype)
    return result if equals(start, 0) else result + as_dtype(start, dtype)


@converts("prims.iota")
def _iota(call: Call, _length: object) -> Value:
    return _arange(call, call.options["start"], 0, call.options["step"])
