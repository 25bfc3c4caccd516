"""Chooses the ranges of sizes that TensorRT's engines serve.

An engine's least, usual and greatest shapes must each be a valid input of the whole network. A region's
sizes may be tied, as `batch * length` is to its factors, so they cannot be widened one by one.

A formula is text such as `2*"batch" + ("length" / 4)`, in which division rounds down.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._graph.types import Size
    from .._module import Module

Point = dict[str, int]
# For each size, its least, usual and greatest value.
Limits = Mapping[str, tuple[int, int, int]]
# Sizes with formulas for them.
Definitions = Sequence[Sequence[str]]

_FORMS = {
    "add": "({} + {})",
    "mul": "({} * {})",
    "floor_div": "({} / {})",
    "mod": "({} % {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
}
_OPERATIONS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if b else 0,
    ast.Mod: lambda a, b: a % b if b else 0,
}


class Range(NamedTuple):
    least: Point
    usual: Point
    greatest: Point

    def holds(self, point: Point) -> bool:
        return _is_below(self.least, point) and _is_below(point, self.greatest)


def describe(region: Module, names: Mapping[Size, str]) -> dict[str, Any]:
    """What `Planner` needs to know of a region, whose inputs have the sizes in `names`."""
    from .. import _compiler

    def text(size: Size) -> str:
        if isinstance(size, int) or size in names:
            return repr(size if isinstance(size, int) else names[size])
        operation, *operands = _compiler.parts_of(size)
        return _FORMS[operation].format(*map(text, operands))

    checks = (node for node in region.main.nodes if node.operator == "require")
    slacks = dict.fromkeys(slack for node in checks for slack in node.attributes["slack"])
    # An equality is checked as two inequalities. It defines a size that it has once, as a whole term.
    solved = (
        (size, size - slack)
        for slack in slacks
        if -slack in slacks
        for size in names
        if size in _compiler.symbols_in(slack) and size not in _compiler.symbols_in(size - slack)
    )
    return {
        "conditions": [text(slack) for slack in slacks],
        "ties": [[names[size], text(formula)] for size, formula in solved if _grows(text(formula))],
        "formulas": list(region.metadata.items()),
    }


class Planner:
    """No condition may be negative. `ties` follow from them, and `formulas` from the rest of the model."""

    def __init__(
        self,
        names: Sequence[str],
        profile: Limits,
        conditions: Sequence[str] = (),
        ties: Definitions = (),
        formulas: Definitions = (),
    ) -> None:
        self._names, self._conditions, self._ties = names, conditions, ties
        self._free = list(names)
        for name in reversed(names):
            others = [other for other in self._free if other != name]
            if name in _completed(dict.fromkeys(others, 1), ties):
                self._free = others
        implied = _implied_by(profile, [*ties, *formulas], names)
        self._wanted = {name: implied[name] for name in self._free if name in implied}

    @property
    def knows_every_size(self) -> bool:
        return len(self._wanted) == len(self._free)

    def first_range(self) -> Range | None:
        """For the profile, which must give every size. None if no engine can serve all of it."""
        corners = self._corners()
        return corners if self._is_valid(corners) else None

    def forget(self) -> None:
        """Later ranges need not hold the profile, or the sizes so far."""
        self._wanted.clear()

    def range_for(self, point: Point, built: Iterable[Range]) -> Range:
        """One that also holds all sizes so far, or else an old range's. The point, of a run, is valid."""
        for name in self._free:
            size = point[name]
            least, usual, greatest = self._wanted.get(name, (size, size, size))
            self._wanted[name] = min(least, size), size if size > greatest else usual, max(greatest, size)
        widest = self._corners()
        for candidate in widest, widest._replace(usual=point):
            if self._is_valid(candidate) and candidate.holds(point):
                return candidate
        for old in built:
            if _is_below(old.greatest, point):
                return Range(old.least, point, point)
            if _is_below(point, old.least):
                return old._replace(least=point)
        return Range(point, point, point)

    def _corners(self) -> Range:
        free = ({name: limits[i] for name, limits in self._wanted.items()} for i in range(3))
        return Range(*(_completed(corner, self._ties) for corner in free))

    def _is_valid(self, corners: Range) -> bool:
        values = (_evaluate(condition, corner) for condition in self._conditions for corner in corners)
        return corners.holds(corners.usual) and min((0, *corners.least.values(), *values)) == 0


def _is_below(lower: Point, upper: Point) -> bool:
    return all(size <= upper[name] for name, size in lower.items())


def _completed(point: Point, definitions: Definitions) -> Point:
    """With every size that follows from those that it has."""
    point, count = dict(point), -1
    while count < len(point):
        count = len(point)
        for name, formula in definitions:
            if name not in point and _names_in(formula) <= point.keys():
                point[name] = _evaluate(formula, point)
    return point


def _implied_by(profile: Limits, definitions: Definitions, names: Collection[str]) -> Limits:
    """A formula such as `a - b` is least where `b` is greatest, so every pairing of the ends is tried."""
    used = sorted(profile.keys() & {name for _, formula in definitions for name in _names_in(formula)})
    usual = {name: limits[1] for name, limits in profile.items()}
    points = [
        _completed(usual | dict(zip(used, ends, strict=True)), definitions)
        for ends in itertools.product(*(profile[name][::2] for name in used))
    ]
    implied = {}
    for name, size in _completed(usual, definitions).items():
        sizes = [max(0, each) for each in (size, *(point[name] for point in points))]
        implied[name] = profile.get(name, (min(sizes), sizes[0], max(sizes)))
    return {name: limits for name, limits in implied.items() if name in names}


def _grows(formula: str) -> bool:
    """A guess at whether it rises with each of its sizes. A wrong one costs engines, and nothing else."""
    point = dict.fromkeys(_names_in(formula), 64)
    return all(_evaluate(formula, point | {name: 1024}) >= _evaluate(formula, point) for name in point)


@functools.cache
def _parsed(formula: str) -> ast.expr:
    with contextlib.suppress(SyntaxError):
        return ast.parse(formula, mode="eval").body
    return ast.Constant(formula)  # It has a name that Python cannot read, so it counts as an unknown size.


def _names_in(formula: str) -> set[str]:
    constants = (node.value for node in ast.walk(_parsed(formula)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def _evaluate(formula: str, point: Point) -> int:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(str(name)):
                return point[name]
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, operation, right):
                return _OPERATIONS[type(operation)](value(left), value(right))
            case ast.Call(ast.Name("min" | "max" as name), operands):
                return (min if name == "min" else max)(map(value, operands))
        raise ValueError(f"{formula} is no formula for a size")

    return value(_parsed(formula))
