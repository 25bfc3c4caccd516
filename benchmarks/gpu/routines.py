"""Sorts, scans, scatters and compactions, in short rows, in many, and in one that takes many blocks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, randint, randn, randperm

from .operators import Case
from .setting import Checks, Function, Setting, reference


def _of(function: Callable[..., Any], make: Callable[[], Tensor]) -> Case:
    return lambda: (Function(function), [make()])


def _sort(*shape: int, axis: int = -1, descending: bool = False) -> Case:
    """A stable sort has one right answer, also where 16 bits make many numbers equal."""
    return _of(lambda x: tuple(x.sort(stable=True, dim=axis, descending=descending)), lambda: randn(shape))


def _top(rows: int, length: int, count: int) -> Case:
    """The numbers are distinct, since PyTorch does not say which of two equal ones it takes."""
    return _of(
        lambda x: (*x.topk(count), *x.topk(count, largest=False)),
        lambda: torch.stack([randperm(length) for _ in range(rows)]) - length / 2,
    )


def _special() -> Tensor:
    x = randint(-3, 4, (3, 1500)).float()
    for value in torch.nan, torch.inf, -torch.inf, -0.0:
        x[torch.rand(x.shape) < 0.02] = value
    return x


def _both_ways(x: Tensor) -> object:
    return *x.sort(stable=True), *x.sort(stable=True, descending=True)


def _late_nan() -> Tensor:
    x = randn(3, 5000)
    x[0, 4097], x[1, 1023] = torch.nan, torch.inf
    return x


def _crowded_scatter() -> tuple[nn.Module, list[Tensor]]:
    def scatter(x: Tensor, at: Tensor, values: Tensor) -> object:
        return x.scatter_add(0, at, values), x.scatter_reduce(0, at, values, "amax")

    return Function(scatter), [randn(37), randint(37, (20_011,)), randn(20_011)]


def _symbolic_length(setting: Setting) -> float:
    net = Function(lambda x: (*x.sort(stable=True), x.cumsum(1)))
    model = setting.compile(net, [randn(3, 9)], (({1: torch.export.Dim("length")},),))
    runs = [[randn(3, length)] for length in (1, 2, 31, 1024, 1025, 20_001, 33)]
    return max(setting.expect(setting.run(model, each), reference(net, each)) for each in runs)


def _compaction(setting: Setting) -> float:
    net = Function(lambda x: (x[x > 0], (x > 0).nonzero()))
    model = setting.compile(net, [randn(7, 9001)])
    runs = [[randn(7, 9001) + shift] for shift in (0, -3, -99, 99)]
    return max(setting.expect(setting.run(model, each), reference(net, each)) for each in runs)


IN_EVERY_FLOAT: dict[str, Case] = {
    "sort_round": _sort(8, 1024),
    "sort_odd": _sort(5, 1237, descending=True),
    "sort_special_values": _of(_both_ways, _special),
    "scan_round": _of(lambda x: x.cumsum(1), lambda: randn(8, 4096)),
    "scan_odd": _of(lambda x: (x.cumsum(0), x.cumsum(1), x.cumsum(2)), lambda: randn(3, 1237, 5)),
}
OTHERS: dict[str, Case] = {
    "sort_short_rows": _sort(3001, 7),
    "sort_columns": _sort(301, 33, axis=0),
    "sort_long_row": _sort(1, 100_003),
    "sort_integers": _of(_both_ways, lambda: randint(-(2**62), 2**62, (2, 5000)) >> randint(64, (2, 5000))),
    "top_of_a_vocabulary": _top(2, 49_152, 50),
    "top_odd": _top(7, 1001, 333),
    "scan_long_row": _of(lambda x: x.cumsum(0), lambda: randn(1_000_003)),
    "scan_integers": _of(lambda x: x.cumsum(1), lambda: randint(-(2**40), 2**40, (3, 70_001))),
    "scan_products": _of(lambda x: x.cumprod(1), lambda: 1 + randn(4, 3001) / 100),
    "scan_long_columns": _of(lambda x: x.flip(0).cumsum(0).flip(0), lambda: randn(20_001, 3)),
    "scan_special_values": _of(lambda x: x.cumsum(1), _late_nan),
    "scatter_crowded": _crowded_scatter,
}
CHECKS: Checks = {
    "sort_and_scan_symbolic": (_symbolic_length, ["float32"]),
    "compaction": (_compaction, ["float32"]),
}
