"""A graph as a list of steps, so that it can be built again with fixed sizes or with parts left out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import tensorkiln as kiln


class Input(NamedTuple):
    """`arrays` has its value in each run. A dimension is a size or a name."""

    shape: tuple[int | str, ...]
    arrays: tuple[np.ndarray, ...]

    def add_to(self, builder, place, _values, run):
        shape = self.shape if run is None else self.arrays[run].shape
        return builder.input(f"x{place}", self.arrays[0].dtype, shape)


class Step(NamedTuple):
    """`function` takes the builder and the values at the places `operands`."""

    function: Callable
    operands: tuple[int, ...] = ()

    def add_to(self, builder, place, values, _run):
        with builder.named(f"step{place}"):
            return self.function(builder, *(values[operand] for operand in self.operands))


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Input | Step, ...]
    outputs: tuple[int, ...]
    runs: int

    def needed(self):
        """The places that the outputs depend on, in order."""
        places = set(self.outputs)
        for place in reversed(range(len(self.steps))):
            if place in places and isinstance(self.steps[place], Step):
                places.update(self.steps[place].operands)
        return sorted(places)

    def feed(self, run):
        steps = {place: self.steps[place] for place in self.needed()}
        return {f"x{place}": step.arrays[run] for place, step in steps.items() if isinstance(step, Input)}

    def module(self):
        builder, values = self._build(run=None)
        return builder.finish([values[place] for place in self.outputs])

    def exposed(self, run):
        """The graph with the sizes of one run. After the outputs, it gives every other value too."""
        builder, values = self._build(run)
        results = [values[place] for place in self.outputs]
        pending, seen = list(results), set(results)
        while pending:
            node = pending.pop().producer
            new = [x for x in dict.fromkeys(node.inputs if node else ()) if x not in seen]
            seen.update(new)
            pending += new
            results += [x for x in new if isinstance(x.type, kiln.Type)]
        return builder.finish(results)

    def _build(self, run):
        builder, values = kiln.Builder(), {}
        for place in self.needed():
            values[place] = self.steps[place].add_to(builder, place, values, run)
        return builder, values
