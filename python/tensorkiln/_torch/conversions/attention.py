"""Scaled dot-product attention."""

from typing import Any

from ... import ops
from ..._graph.types import Size
from ..._graph.value import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..errors import TRAINING_HINT


def _heads_of(x: Value) -> Size:
    return x.shape[-3] if x.ndim > 2 else 1


def _with_heads(x: Value, batch: list[Size], heads: Size) -> Value:
    """Broadcasts the batch, and repeats each head until there are that many."""
    own, matrix = _heads_of(x), x.shape[-2:]
    if own not in (1, heads):
        x = ops.broadcast_to(ops.unsqueeze(x, [-3]), [*batch, own, heads // own, *matrix])
        return ops.reshape(x, [*batch, heads, *matrix])
    return ops.broadcast_to(x, [*batch, heads, *matrix])


def _attend(
    call: Call, operands: tuple[Value, ...], mask: Value | None, dropout: float, **options: Any
) -> Any:
    if dropout > 0:
        raise ModelError(f"applies dropout, as in training mode\n{TRAINING_HINT}")
    query, key, value = operands
    *batch, heads = call.shape[:-2] or (1,)
    shared = _heads_of(key) if _heads_of(key) == _heads_of(value) else heads
    scale = call.options["scale"]
    if not isinstance(scale, float | int | None):
        query, scale = call.promoted(query) * call.promoted(scale), 1.0
    is_bool = mask is not None and mask.dtype == "bool"
    return ops.attention(
        _with_heads(query, batch, heads),
        _with_heads(key, batch, shared),
        _with_heads(value, batch, shared),
        mask=mask if is_bool else None,
        bias=None if is_bool else mask,
        scale=scale,
        **options,
    )


@converts("scaled_dot_product_attention")
def _attention(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, dropout: float, is_causal: bool
) -> Value:
    return ops.reshape(_attend(call, (query, key, value), mask, dropout, causal=is_causal), call.shape)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    call: Call, query: Value, key: Value, value: Value, dropout: float, is_causal: bool
) -> list[Value]:
    """torch.compile gives this form. Gradients need its second result, the log of softmax's divisor."""
    mask = call.options["attn_mask"]
    return list(_attend(call, (query, key, value), mask, dropout, causal=is_causal, log_sum=True))
