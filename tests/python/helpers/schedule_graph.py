"""A small builder of random ONNX graphs that may have named dimensions."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from helpers.choosing import Chooser
from helpers.tiny_models import port

RUNS = 4
CHANNELS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 33, 48, 67]


class Value(NamedTuple):
    name: str
    shape: tuple[int | str, ...]
    dtype: np.dtype


class Graph(Chooser):
    """With `named`, about half of the dimensions from `dim` are names, with another size in each run.
    With `compressed`, about half of the weights are stored in a smaller type.
    """

    def __init__(self, seed=0, named=False, compressed=False):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(32))
        self.named = named
        self.compressed = compressed
        self.sizes = {}
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self.makers = {}
        self.serial = itertools.count()

    def name(self, *sizes):
        name = f"d{next(self.serial)}"
        self.sizes[name] = list(itertools.islice(itertools.cycle(sizes), RUNS))
        return name

    def dim(self, size, least=0):
        if not (self.named and self.chance()):
            return size
        others = [least, max(least, 1), self.between(max(least, 1), max(least, 1) + 2 * size)]
        self.random.shuffle(others)
        return self.name(size, *others)

    def unknown(self):
        """A size that the builder does not follow."""
        return f"?{next(self.serial)}"

    def noise(self, shape, dtype, scale=1.0):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.numbers.standard_normal(shape, np.float32) * scale, dtype)
        return self.numbers.integers(0 if np.dtype(dtype).kind in "ub" else -9, 10, shape).astype(dtype)

    def value(self, shape, dtype):
        return Value(f"v{next(self.serial)}", tuple(shape), np.dtype(dtype))

    def input(self, shape, dtype="float32", scale=1.0, make=None):
        value = self.value(shape, dtype)
        self.inputs.append(value)
        self.makers[value.name] = make or (lambda sizes: self.noise(sizes, dtype, scale))
        return value

    def constant(self, array, dtype=None):
        array = np.asarray(array, dtype)
        value = self.value(array.shape, array.dtype)
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def integers(self, *values):
        return self.constant(values, np.int64)

    def weights(self, shape, dtype="float32", terms=1, constant=True):
        """Scaled so that a sum of `terms` products stays near 1. A named size makes it an input."""
        scale = 1 / math.sqrt(max(self.sizes.get(terms, [terms])[0], 1)) if "?" not in str(terms) else 1
        if not (constant and all(isinstance(size, int) for size in shape)):
            return self.input(shape, dtype, scale)
        if not (self.compressed and np.dtype(dtype) == np.float32 and self.chance()):
            return self.constant(self.noise(shape, dtype, scale))
        if self.chance():
            return self.op("Cast", self.constant(self.noise(shape, "float16", scale)), to=1, dtype=dtype)
        operands = self.constant(self.noise(shape, "int8")), self.constant(scale / 5, dtype)
        return self.op("DequantizeLinear", *operands, dtype=dtype)

    def op(self, kind, *operands, shape=None, dtype=None, **attributes):
        """The result is like the first operand unless told otherwise."""
        first = operands[0]
        value = self.value(first.shape if shape is None else shape, first.dtype if dtype is None else dtype)
        names = [operand.name for operand in operands]
        self.nodes.append(helper.make_node(kind, names, [value.name], name=value.name, **attributes))
        return value

    def transpose(self, x, order):
        return self.op("Transpose", x, perm=list(order), shape=[x.shape[axis] for axis in order])

    def reshape(self, x, shape):
        """A name in `shape` stands where it does in `x`."""
        sizes = [size if isinstance(size, int) else 0 for size in shape]
        return self.op("Reshape", x, self.integers(*sizes), shape=shape)

    def concat(self, parts, axis):
        sizes = [part.shape[axis] for part in parts]
        total = sum(sizes) if all(isinstance(size, int) for size in sizes) else self.unknown()
        return self.op("Concat", *parts, axis=axis, shape=replaced(parts[0].shape, axis, total))

    def matmul(self, a, b):
        return self.op(
            "MatMul", a, b, shape=(*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        )

    def dense(self, x, columns):
        return self.matmul(x, self.weights((x.shape[-1], columns), x.dtype, x.shape[-1]))

    def slide(self, sizes, kernel, strides, dilations, pads):
        """The sizes of a map after a window has passed over it."""
        result = []
        for i, size in enumerate(sizes):
            change = pads[i] + pads[i + len(sizes)] - dilations[i] * (kernel[i] - 1) - 1
            if isinstance(size, int):
                result.append((size + change) // strides[i] + 1)
            else:
                result.append(size if (change, strides[i]) == (-1, 1) else self.unknown())
        return result

    def conv(self, x, columns, kernel, groups=1, constant=True, **window):
        """Without `pads`, an odd kernel keeps the size of the map."""
        rank = len(x.shape) - 2
        kernel = [kernel] * rank if isinstance(kernel, int) else kernel
        window = {
            "strides": [1] * rank,
            "dilations": [1] * rank,
            "pads": [k // 2 for k in kernel] * 2,
        } | window
        filter = (x.shape[1] // groups, *kernel)
        operands = [x, self.weights((columns, *filter), x.dtype, math.prod(filter), constant)]
        if self.chance(0.7):
            operands.append(self.weights((columns,), x.dtype))
        shape = (x.shape[0], columns, *self.slide(x.shape[2:], kernel, **window))
        return self.op("Conv", *operands, group=groups, shape=shape, **window)

    def pool(self, kind, x, kernel, stride, pad=0, **attributes):
        rank = len(x.shape) - 2
        window = {"strides": [stride] * rank, "dilations": [1] * rank, "pads": [pad] * 2 * rank}
        shape = (*x.shape[:2], *self.slide(x.shape[2:], [kernel] * rank, **window))
        return self.op(kind, x, kernel_shape=[kernel] * rank, shape=shape, **window, **attributes)

    def output(self, *values):
        self.outputs.extend(values)
        return self

    def subgraph(self, inputs, outputs):
        """Takes the nodes made so far."""
        nodes, self.nodes = self.nodes, []
        return helper.make_graph(nodes, "body", shapeless(inputs), shapeless(outputs))

    def model(self):
        inputs = [port(*value) for value in self.inputs]
        graph = helper.make_graph(self.nodes, "random", inputs, shapeless(self.outputs), self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def feeds(self):
        """The inputs of each run."""
        for run in range(RUNS if self.sizes else 1):
            sizes = {name: values[run] for name, values in self.sizes.items()}
            yield {
                x.name: self.makers[x.name]([sizes.get(size, size) for size in x.shape]) for x in self.inputs
            }


def shapeless(values):
    return [port(value.name, None if value.shape else (), value.dtype) for value in values]


def replaced(shape, axis, size):
    return tuple(size if i == axis % len(shape) else old for i, old in enumerate(shape))


def broadcast(first, second):
    pairs = itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(reversed([b if a == 1 else a for a, b in pairs]))


def is_followed(shape):
    """Whether an input can be made with this shape."""
    return not any(str(size).startswith("?") for size in shape)
