"""A recipe while it is drawn: its random choices, its data, and the types of its steps so far."""

import math
import random

import ml_dtypes
import numpy as np

import tensorkiln as kiln
from helpers.choosing import Chooser
from tensorkiln import ops

from .recipe import Input, Recipe, Step

FLOATS = ["float32"] * 7 + ["float16", "bfloat16", "float64"]
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS = FLOATS + INTEGERS
BITS = [*INTEGERS, "bool", "bool"]
ANY = [*NUMBERS, "bool"]

SIZES = [1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 13, 16, 17, 33]
MOST_ELEMENTS = 400
# Around the limits of the integer dtypes, of float16, and of exp.
EDGES = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1,
    -1,
    127.5,
    -129,
    256,
    65504,
    -7e4,
    2**31,
    2**63,
    -1e19,
    89,
    -104,
]


class Unfit(Exception):
    """The step that is being drawn does not suit its operands."""


def is_float(dtype):
    return "float" in np.dtype(dtype).name


class Draft(Chooser):
    """Values are known by their places. Each step is tried with named sizes and with those of each run."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.has_edges = self.chance(0.6)
        self.has_empties = self.chance(0.12)
        is_symbolic = self.chance(0.3)
        self.runs = 2 if is_symbolic else 1
        self.names = {name: [self._extent() for _ in range(self.runs)] for name in "mn" if is_symbolic}
        self.steps = []
        self.results = []
        self._trials = [(kiln.Builder(), {}, run) for run in [None, *range(self.runs * is_symbolic)]]

    def some(self, count):
        """Some of range(count), in any order."""
        return self.random.sample(range(count), self.between(min(count, 1), count))

    def dtype(self, x):
        return self._trials[0][1][x].dtype.name

    def rank(self, x):
        return self._trials[0][1][x].ndim

    def axis(self, x):
        return self.between(0, self.rank(x) - 1)

    def shape(self, x):
        """The sizes that a new input can have too. The others are None."""
        sizes = self._trials[0][1][x].shape
        return [n if isinstance(n, int) else str(n) if str(n) in self.names else None for n in sizes]

    def least(self, x, axis):
        """The smallest size that an axis has in any run."""
        sizes = [values[x].shape[axis] for _, values, _ in self._trials[-self.runs :]]
        return min(size if isinstance(size, int) else 0 for size in sizes)

    def depends_on_data(self, x):
        """Whether its shape does, so that no trial shows if it fits."""
        return not all(isinstance(size, int) for size in self._trials[-1][1][x].shape)

    def dimension(self):
        return self.pick(*self.names) if self.names and self.chance(0.4) else self._extent()

    def new_shape(self, rank):
        while True:
            shape = [self.dimension() for _ in range(rank)]
            if math.prod(max(self.names.get(size, [size])) for size in shape) <= MOST_ELEMENTS:
                return shape

    def data(self, shape, dtype):
        if is_float(dtype):
            array = self.numbers.standard_normal(shape) * self.pick(1, 1, 1, 0.1, 10)
            array, edges = np.round(array * 2) / 2 if self.chance(0.3) else array, np.array(EDGES)
        elif dtype == "bool":
            return np.asarray(self.numbers.random(shape) < self.pick(0.1, 0.5, 0.9))
        else:
            limits = np.iinfo(dtype)
            array = self.numbers.integers(max(limits.min, -9), 10, shape, dtype)
            edges = np.array(
                [limits.min, limits.min + 1, limits.max // 2 + 2, limits.max, limits.bits], dtype
            )
        if self.has_edges and self.chance(0.6):
            is_edge = self.numbers.random(shape) < self.pick(0.05, 0.3)
            array = np.where(is_edge, self.numbers.choice(edges, shape), array)
        with np.errstate(over="ignore"):
            return np.asarray(array).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    def leaf(self, shape, dtype, constant=0.4):
        """An input, or with that probability a constant."""
        if None in shape:
            raise Unfit
        if all(isinstance(size, int) for size in shape) and self.chance(constant):
            return self.constant(self.data(shape, dtype))
        shapes = ([self.names[n][run] if n in self.names else n for n in shape] for run in range(self.runs))
        return self._append(Input(tuple(shape), tuple(self.data(sizes, dtype) for sizes in shapes)))

    def constant(self, array):
        return self._append(Step(lambda b: b.constant(array)))

    def operand(self, dtypes=ANY, ranks=range(5)):
        """Mostly one of the latest results, cast if need be, and else a new leaf."""
        fitting = [x for x in self.results if self.rank(x) in ranks]
        if not fitting or self.chance(0.08):
            rank = self.pick(*ranks, *[rank for rank in ranks if rank > 0] * 2)
            self.results.append(self.leaf(self.new_shape(rank), self.pick(*dtypes), constant=0.1))
            return self.results[-1]
        x = fitting[-1] if self.chance(0.6) else self.pick(*fitting)
        return x if self.dtype(x) in dtypes else self.cast(x, self.pick(*dtypes))

    def partner(self, x, dtype=None):
        """A value that broadcasts with x."""
        dtype, shape = dtype or self.dtype(x), self.shape(x)
        if self.chance(0.2):
            # The numbers that simplifications look for.
            return self.constant(np.array(self.pick(0, 1, 1, -1, 2, 3, 4)).astype(dtype))
        if self.chance(0.4):
            return self.cast(self.pick(*[y for y in [x, *self.results] if self._broadcast(x, y)]), dtype)
        shape = [self.pick(1, 1, 3) if n == 1 else 1 if n is None or self.chance(0.3) else n for n in shape]
        return self.leaf(shape[self.pick(0, self.between(0, len(shape))) :], dtype)

    def cast(self, x, dtype):
        return x if self.dtype(x) == dtype else self.op(ops.cast, x, dtype=dtype)

    def op(self, function, *operands, **options):
        return self.step(lambda _, *values: function(*values, **options), *operands)

    def step(self, function, *operands):
        return self._append(Step(function, operands))

    def recipe(self):
        """The outputs are the results that nothing uses, and now and then another."""
        used = {x for step in self.steps if isinstance(step, Step) for x in step.operands}
        outputs = [x for x in self.results if x not in used or x == self.results[-1] or self.chance(0.15)]
        return Recipe(tuple(self.steps), tuple(outputs), self.runs)

    def _extent(self):
        return 0 if self.has_empties and self.chance(0.25) else self.pick(*SIZES)

    def _broadcast(self, x, y):
        shapes = (reversed(self._trials[0][1][place].shape) for place in (x, y))
        return all(a == b or 1 in (a, b) for a, b in zip(*shapes, strict=False))

    def _append(self, step):
        # A step that is turned down keeps its place, so that no name is used twice.
        place = len(self.steps)
        self.steps.append(None)
        for builder, values, run in self._trials:
            try:
                values[place] = step.add_to(builder, place, values, run)
            except kiln.ModelError:
                raise Unfit from None
            if math.prod(size for size in values[place].shape if isinstance(size, int)) > 10 * MOST_ELEMENTS:
                raise Unfit
        self.steps[place] = step
        return place
