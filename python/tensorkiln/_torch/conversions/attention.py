"""Scaled dot-product attention, in the form that the back end makes one kernel of."""

import math
from typing import Any

from ..._compiler import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..errors import TRAINING_HINT


def _share_heads(call: Call, x: Value, query: Value) -> Value:
    """Repeats each head of keys or values for the query heads of its group."""
    if x.rank < 3 or query.rank < 3 or x.shape[-3] in (1, query.shape[-3]) or query.shape[-3] == 1:
        return x
    *batch, heads, length, width = x.shape
    groups = [*batch, heads, query.shape[-3] // heads, length, width]
    repeated = call.builder.broadcast_to(call.builder.unsqueeze(x, [-3]), groups)
    return call.builder.reshape(repeated, [*batch, query.shape[-3], length, width])


def _scores(call: Call, query: Value, key: Value) -> Value:
    scale = call.options["scale"]
    if scale is None:
        width = query.shape[-1]
        scale = (
            max(width, 1) ** -0.5
            if isinstance(width, int)
            else call.apply("pow", call.value(width, "float64"), -0.5)
        )
    columns = call.builder.transpose(key, [*range(key.rank - 2), -1, -2])
    return call.apply("mul", call.builder.matmul(query, columns), call.value(scale, query.dtype))


def _attend(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, dropout: float, is_causal: bool
) -> tuple[Value, Value]:
    """The result, and the scores whose softmax weighs the values."""
    if dropout > 0:
        raise ModelError(f"applies dropout, as in training mode\n{TRAINING_HINT}")
    builder, query = call.builder, call.promoted(query)
    key, value = (_share_heads(call, call.promoted(x), query) for x in (key, value))
    scores = _scores(call, query, key)
    zero = call.value(0, scores.dtype)
    if mask is not None:
        is_bool = mask.dtype == "bool"
        mask = call.apply("select", mask, zero, -math.inf) if is_bool else call.value(mask, scores.dtype)
    bias = mask
    if is_causal:
        rows, columns = (builder.iota(size) for size in scores.shape[-2:])
        is_visible = call.apply("less_equal", columns, call.along(rows, 0, 2))
        bias = call.apply("select", is_visible, mask or zero, -math.inf)
    scores = scores if bias is None else call.apply("add", scores, bias)
    # As in PyTorch's kernels, the weights are rounded to the type of the values.
    result = builder.matmul(call.promoted(builder.softmax(scores, [-1])), value)
    if mask is None or bias is None:
        return result, scores
    # A query that may see no key gives zeros, where softmax gives NaN.
    is_blind = call.apply(
        "equal", builder.reduce("reduce_max", call.at_least_1d(bias), [-1], True), -math.inf
    )
    return call.apply("select", is_blind, zero, result), scores


@converts("scaled_dot_product_attention")
def _attention(call: Call, *arguments: Any) -> Value:
    return _attend(call, *arguments)[0]


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    call: Call, query: Value, key: Value, value: Value, dropout: float, is_causal: bool
) -> list[Value]:
    """torch.compile gives this form. Gradients need its second result, the log of softmax's divisor."""
    result, scores = _attend(call, query, key, value, call.options["attn_mask"], dropout, is_causal)
    builder, highest = call.builder, call.builder.reduce("reduce_max", scores, [-1], True)
    total = builder.reduce("reduce_sum", call.apply("exp", call.apply("sub", scores, highest)), [-1], True)
    log_sum = call.apply("add", highest, call.apply("log", total))
    log_sum = call.apply("select", call.apply("equal", highest, -math.inf), 0, log_sum)
    return [result, builder.reshape(log_sum, log_sum.shape[:-1])]
