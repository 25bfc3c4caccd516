"""Attention in the forms that models use, at lengths on and off the edges of its blocks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, randn
from torch.nn.functional import scaled_dot_product_attention as attend

from .operators import Case
from .setting import Checks, Function, Setting, reference


def _operands(
    heads: int, queries: int, keys: int, width: int, shared: int = 0, batch: int = 2
) -> list[Tensor]:
    """The queries are large, so that a few keys carry each row and a lost one shows."""
    return [2 * randn(batch, heads, queries, width), *randn(2, batch, shared or heads, keys, width).unbind()]


def _plain(*sizes: int, **options: Any) -> Case:
    return _formula(lambda q, k, v: attend(q, k, v, **options), *sizes)


def _formula(function: Callable[..., Tensor], *sizes: int) -> Case:
    return lambda: (Function(function), [x.clone() for x in _operands(*sizes)])


def _padded() -> tuple[nn.Module, list[Tensor]]:
    """Whole blocks are hidden at the start of one row, and at the end of the other."""
    places = torch.arange(333)
    mask = torch.stack([places >= 200, places < 3])[:, None, None]
    return Function(attend), [*_operands(3, 70, 333, 64), mask]


def _blind_rows() -> tuple[nn.Module, list[Tensor]]:
    mask = torch.rand(45, 150) < 0.3
    mask[[0, 17, 44]] = False
    return Function(attend), [*_operands(2, 45, 150, 32), mask]


def _biased() -> tuple[nn.Module, list[Tensor]]:
    return Function(attend), [*_operands(4, 129, 257, 64), 2 * randn(4, 129, 257)]


def _rising_scores() -> tuple[nn.Module, list[Tensor]]:
    """Each block raises the maximum, far past what exp can hold."""
    return Function(attend), [*_operands(2, 33, 700, 64), torch.arange(700.0)[None] / 4]


def _with_nan() -> tuple[nn.Module, list[Tensor]]:
    q, k, v = (x.clone() for x in _operands(3, 40, 200, 64))
    q[0, 0, 5, 1] = k[0, 1, 150, 2] = v[1, 2, 199, 7] = torch.nan
    return Function(_by_hand), [q, k, v]


def _by_hand(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT / 8).softmax(-1) @ v


def _windowed(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    behind = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    return attend(q, k, v, (behind >= 0) & (behind < 100))


def _capped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (5 * torch.tanh(q @ k.mT / 40)).softmax(-1) @ v


def _symbolic_lengths(setting: Setting) -> float:
    net, dims = Function(lambda q, k, v: attend(q, k, v, enable_gqa=True)), torch.export.dims("n", "keys")

    def operands(queries: int, keys: int) -> list[Tensor]:
        return [x.to(setting.dtype, copy=True) for x in _operands(6, queries, keys, 64, 2)]

    model = setting.compile(net, operands(9, 11), (({2: dims[0]}, {2: dims[1]}, {2: dims[1]}),))
    runs = [operands(*each) for each in [(1, 1), (1, 1000), (3, 129), (64, 64), (130, 65), (1, 128)]]
    return max(setting.expect(setting.run(model, each), reference(net, each)) for each in runs)


def _without_storing_scores(setting: Setting) -> float:
    """On a card its scores would take 550 GB. Some rows are compared, each by its own size."""
    heads, length = (16, 131_071) if setting.device == "cuda" else (1, 1031)
    net = Function(lambda q, k, v: attend(q, k, v, is_causal=True))
    q, k, v = inputs = [x.to(setting.dtype, copy=True) for x in _operands(heads, length, length, 16, 0, 1)]
    (result,) = setting.run(setting.compile(net, inputs), inputs)
    rows = [0, 1, 127, 128, length // 2, length - 2, length - 1]
    mask = torch.arange(length) <= torch.tensor(rows)[:, None]
    expected = attend(q[:, :, rows].double(), k.double(), v.double(), mask)
    return setting.expect(result[:, :, rows].unbind(2), expected.unbind(2))


CASES: dict[str, Case] = {
    "attention": _plain(12, 128, 128, 64),
    "attention_odd": _plain(3, 37, 53, 24),
    "attention_causal": _plain(2, 300, 300, 64, is_causal=True),
    "attention_grouped": _plain(6, 256, 256, 64, 2, 1, is_causal=True, enable_gqa=True),
    "attention_one_query": _plain(15, 1, 2049, 64, 5, 1, enable_gqa=True),
    "attention_many_keys": _plain(1, 67, 8191, 64, 1, 1),
    "attention_head_128": _plain(2, 192, 320, 128),
    "attention_head_256": _plain(1, 65, 131, 256),
    "attention_head_80": _plain(2, 77, 257, 80),
    "attention_padded": _padded,
    "attention_blind_rows": _blind_rows,
    "attention_biased": _biased,
    "attention_rising_scores": _rising_scores,
    "attention_nan": _with_nan,
    "attention_window": _formula(_windowed, 2, 401, 401, 32),
    "attention_capped": _formula(_capped, 2, 100, 190, 64),
}
CHECKS: Checks = {
    "attention_symbolic": (_symbolic_lengths, ["float16", "float32", "medium"]),
    "attention_any_length": (_without_storing_scores, ["float16"]),
}
