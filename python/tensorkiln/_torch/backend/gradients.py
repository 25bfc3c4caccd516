"""Definitions of the operators that only training brings."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from .. import memory
from ..decompositions import Table

aten = torch.ops.aten


def _dropout(x: Tensor, probability: float, training: bool | None) -> Any:
    """The mask needs only the shape, so PyTorch can draw it before the region that uses it."""
    if training is False or not 0 < probability < 1 or not x.is_cpu:
        return NotImplemented
    blank = torch.empty_permuted(x.shape, memory.axis_order(x), dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - probability)
    return x * mask * (1 / (1 - probability)), mask


def _attention_gradients(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log_sum: Tensor,
    _dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    dtype, key_heads = query.dtype, key.shape[1]
    gradient, query, key, value, result = (x.to(log_sum.dtype) for x in (gradient, query, key, value, result))
    key, value = (x.repeat_interleave(query.shape[1] // key_heads, 1) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query @ key.mT * scale
    scores = scores if attn_mask is None else scores + attn_mask
    if is_causal:
        rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None], -torch.inf)
    weights = (scores - log_sum[..., None]).exp()
    of_scores = weights * (gradient @ value.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    shared = (x.unflatten(1, (key_heads, -1)).sum(2) for x in (of_scores.mT @ query, weights.mT @ gradient))
    return tuple(x.to(dtype) for x in (of_scores @ key, *shared))


# These apply while the graphs are traced, before they are cut into the forward and the backward one.
FOR_TRACING: Table = {aten.native_dropout.default: _dropout}

FOR_TRAINING: Table = {
    **get_decompositions([aten._native_batch_norm_legit_functional, aten.native_batch_norm_backward]),
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_gradients,
}
