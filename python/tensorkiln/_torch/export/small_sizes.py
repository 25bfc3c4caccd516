"""Finds the small sizes at which an exported program parts from its model.

torch.export reasons as if no dynamic size were 0 or 1. So it follows `if len(x) == 1` or
`if len(x) + len(y) < 4` one way, and records no condition. Most models are right at such sizes all the same,
and users need a batch of 1. So we run both.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .conditions import Conditions, may_hold, numbers_in, stand_ins
from .example import Example

Point = dict[Any, int]

_TOLERANCE = 1e-4
# A condition is tried on at most this many combinations of sizes.
_MOST_POINTS = 256


class SmallSizes:
    """`updated` names the buffers that a run changes."""

    def __init__(
        self,
        program: torch.export.ExportedProgram,
        example: Example,
        conditions: Conditions,
        updated: Sequence[str],
    ) -> None:
        self._program, self._example, self._conditions = program, example, conditions
        self._updated = updated
        self._stand_ins = stand_ins(program)
        numbers = [number for number in numbers_in(self._stand_ins) if isinstance(number, torch.SymInt)]
        self._hints: Point = {
            symbol: int(number.node.shape_env.backed_var_to_val[symbol])
            for number in numbers
            for symbol in sorted(number.node.expr.free_symbols, key=str)
        }
        self._verdicts: dict[tuple[int, ...], bool | None] = {}
        self.refused: list[tuple[Any, int]] = []
        """Pairs of one of PyTorch's symbols, and a value for which the program is wrong."""
        for symbol in self._hints:
            self._try_alone(symbol)
        asked = dict.fromkeys(map(conditions.simplified, example.conditions))
        self.needed = [condition for condition in asked if self._is_needed(condition)]
        """The model's conditions without which the program is wrong."""

    def _try_alone(self, symbol: Any) -> None:
        least, _ = self._conditions.bounds.get(symbol, (0, 0))
        assumed = self._conditions.assumed_least(symbol)
        for size in sorted({0, 1, 2, least, assumed - 1}):
            if size < assumed and self._is_open({symbol: size}) and self._agrees({symbol: size}) is False:
                self.refused += [(symbol, each) for each in ([size] if size < 2 else range(2, assumed))]

    def _is_open(self, point: Point) -> bool:
        """Whether nothing else refuses these sizes."""
        is_refused = any(pair in self.refused for pair in point.items())
        return not is_refused and self._conditions.admit({**self._hints, **point})

    def _is_needed(self, condition: Any) -> bool:
        symbols = sorted(condition.free_symbols, key=str)
        if not symbols or not self._hints.keys() >= set(symbols) or condition in self._conditions.guards:
            return False
        limits = (min(self._conditions.assumed_least(s) + 1, self._hints[s]) for s in symbols)
        grid = itertools.product(*(range(limit + 1) for limit in limits))
        points = [dict(zip(symbols, sizes, strict=True)) for sizes in itertools.islice(grid, _MOST_POINTS)]
        failing = [point for point in points if not may_hold([condition], point) and self._is_open(point)]
        # Formulas tend to agree on empty tensors, so the others go first.
        failing.sort(key=lambda point: (0 in point.values(), -sum(point.values())))
        verdicts = [self._agrees(point) for point in failing[:2] + failing[-1:]]
        return bool(failing) and (False in verdicts or True not in verdicts)

    def _agrees(self, point: Point) -> bool | None:
        """None if either fails at these sizes, so that there is nothing to compare."""
        sizes = {**self._hints, **point}
        key = tuple(sizes.values())
        if key not in self._verdicts:
            try:
                self._verdicts[key] = agree(self._run_program(sizes), self._run_model(sizes))
            except Exception:
                self._verdicts[key] = None
        return self._verdicts[key]

    def _run_model(self, sizes: Point) -> list[Any]:
        model = self._example.model
        with self._example.trial(self._state()):
            args, kwargs = self._inputs(sizes)
            return copies([model(*args, **kwargs), self._state()])

    def _run_program(self, sizes: Point) -> list[Any]:
        weights = {**self._program.state_dict, **self._program.constants}
        state = [weights[name] for name in self._updated]
        with self._example.trial(state):
            arguments = self._program._graph_module_flat_inputs(*self._inputs(sizes))
            return copies([self._program.graph_module(*arguments), state])

    def _state(self) -> list[torch.Tensor]:
        places = (name.rpartition(".") for name in self._updated)
        return [getattr(self._example.model.get_submodule(path), name) for path, _, name in places]

    def _inputs(self, sizes: Point) -> Any:
        leaves, structure = pytree.tree_flatten((self._example.args, self._example.kwargs))
        pairs = zip(leaves, self._stand_ins, strict=True)
        return structure.unflatten([_shrunk(leaf, stand_in, sizes) for leaf, stand_in in pairs])


def _shrunk(leaf: Any, stand_in: Any, values: Point) -> Any:
    def evaluate(size: Any) -> int:
        return int(size.node.expr.subs(values)) if isinstance(size, torch.SymInt) else size

    if not isinstance(leaf, torch.Tensor):
        return evaluate(stand_in) if isinstance(stand_in, torch.SymInt) else leaf
    for axis, size in enumerate(stand_in.shape):
        leaf = leaf.narrow(axis, 0, evaluate(size))
    if not leaf.is_floating_point():
        return leaf.clone()
    # Examples are often all zeros, on which different formulas agree.
    return leaf + torch.rand(leaf.shape).to(leaf)


def copies(results: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf).clone() for leaf in pytree.tree_leaves(results) if leaf is not None]


def agree(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> bool:
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return False
    return all(
        torch.allclose(ours, theirs, 0, _limit_for(theirs), equal_nan=True)
        for ours, theirs in zip(actual, expected, strict=True)
    )


def _limit_for(reference: torch.Tensor) -> float:
    if not reference.is_floating_point() or reference.numel() == 0:
        return 0
    largest = reference.nan_to_num(0, 0, 0).abs().max().item()
    return float(max(_TOLERANCE, 8 * torch.finfo(reference.dtype).eps) * largest)
