"""Scaled dot-product attention, in the form that the back end makes one kernel of."""

import math
from typing import Any

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.value import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..errors import TRAINING_HINT
from ..tensors import along, as_dtype, at_least_1d


def _share_heads(call: Call, x: Value, query: Value) -> Value:
    """Repeats each head of keys or values for the query heads of its group."""
    if x.ndim < 3 or query.ndim < 3 or x.shape[-3] in (1, query.shape[-3]) or query.shape[-3] == 1:
        return x
    *batch, heads, length, width = x.shape
    groups = [*batch, heads, query.shape[-3] // heads, length, width]
    repeated = ops.broadcast_to(ops.unsqueeze(x, [-3]), groups)
    return ops.reshape(repeated, [*batch, query.shape[-3], length, width])


def _scores(call: Call, query: Value, key: Value) -> Value:
    scale = call.options["scale"]
    if scale is None:
        width = query.shape[-1]
        scale = max(width, 1) ** -0.5 if isinstance(width, int) else ops.pow(as_dtype(width, "float64"), -0.5)
    columns = ops.transpose(key, [*range(key.ndim - 2), -1, -2])
    return query @ columns * as_dtype(scale, dtype_of(query))


def _attend(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, dropout: float, is_causal: bool
) -> tuple[Value, Value]:
    """The result, and the scores whose softmax weighs the values."""
    if dropout > 0:
        raise ModelError(f"applies dropout, as in training mode\n{TRAINING_HINT}")
    query = call.promoted(query)
    key, value = (_share_heads(call, call.promoted(x), query) for x in (key, value))
    scores = _scores(call, query, key)
    zero = as_dtype(0, dtype_of(scores))
    if mask is not None:
        is_bool = dtype_of(mask) == "bool"
        mask = ops.select(mask, zero, -math.inf) if is_bool else as_dtype(mask, dtype_of(scores))
    bias = mask
    if is_causal:
        rows, columns = (call.builder.iota(size) for size in scores.shape[-2:])
        is_visible = columns <= along(rows, 0, 2)
        bias = ops.select(is_visible, zero if mask is None else mask, -math.inf)
    scores = scores if bias is None else scores + bias
    # As in PyTorch's kernels, the weights are rounded to the type of the values.
    result = call.promoted(ops.softmax(scores, [-1])) @ value
    if mask is None or bias is None:
        return result, scores
    # A query that may see no key gives zeros, where softmax gives NaN.
    is_blind = ops.reduce_max(at_least_1d(bias), [-1], keep_dims=True) == -math.inf
    return ops.select(is_blind, zero, result), scores


@converts("scaled_dot_product_attention")
def _attention(call: Call, *arguments: Any) -> Value:
    return _attend(call, *arguments)[0]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    call: Call, query: Value, key: Value, value: Value, dropout: float, is_causal: bool
) -> list[Value]:
    """torch.compile gives this form. Gradients need its second result, the log of softmax's divisor."""
    result, scores = _attend(call, query, key, value, call.options["attn_mask"], dropout, is_causal)
    highest = ops.reduce_max(scores, [-1], keep_dims=True)
    total = ops.reduce_sum(ops.exp(scores - highest), [-1], keep_dims=True)
    log_sum = highest + ops.log(total)
    log_sum = ops.select(highest == -math.inf, 0, log_sum)
    return [result, ops.reshape(log_sum, log_sum.shape[:-1])]
