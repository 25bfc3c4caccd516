"""Seeded networks in 16-bit floats and in bytes, whose rounding errors grow from layer to layer."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from helpers.tiny_models import port

NARROW = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
FORMATS = [*NARROW, "int8", "uint8", "qlinear", "dynamic"]


class Network:
    """Writes each layer in one of FORMATS, or in "float32". Layer number `wrong` gets the `fault`."""

    def __init__(self, number_format, seed, wrong=None, fault=None):
        self.format, self.random = number_format, np.random.default_rng(seed)
        self.wrong, self.fault = wrong, fault
        self.dtype = np.dtype(NARROW.get(number_format, np.float32))
        self.nodes, self.constants, self.layers = [], [], 0

    def node(self, operator, *inputs, outputs=1, **attributes):
        name = f"{operator}_{len(self.nodes)}"
        names = [name, *(f"{name}_{i}" for i in range(1, outputs))]
        self.nodes.append(helper.make_node(operator, inputs, names, name, **attributes))
        return name if outputs == 1 else names

    def constant(self, values, dtype=None):
        array = np.asarray(values).astype(dtype or self.dtype)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def steps(self):
        """The scale and the zero point of an activation."""
        zero = self.constant(-3, np.int8) if self.format == "int8" else self.constant(125, np.uint8)
        return self.constant(self.random.choice([1 / 32, 0.04, self.random.uniform(0.02, 0.05)])), zero

    def rounded(self, x):
        if self.format not in ("int8", "uint8"):
            return x
        steps = self.steps()
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *steps), *steps)

    def product(self, operator, x, shape, depth, **attributes):
        scale = 1.3 / 64 / np.sqrt(depth)
        whole = np.clip(np.round(self.random.normal(size=shape) * 64), -127, 127)
        fault = self.fault if self.layers == self.wrong else None
        self.layers += 1
        if fault == "scale":
            scale *= 1.05 if self.format != "bfloat16" else 1.3
        elif fault == "row":
            whole[0] = -whole[0]
        if self.format in (*NARROW, "float32"):
            return self.node(operator, x, self.constant(whole * scale), **attributes)
        weights = self.constant(whole, np.int8), self.constant(scale), self.constant(0, np.int8)
        if self.format == "qlinear":
            before, after = self.steps(), self.steps()
            x = self.node("QuantizeLinear", x, *before)
            y = self.node(f"QLinear{operator}", x, *before, *weights, *after, **attributes)
            return self.node("DequantizeLinear", y, *after)
        if self.format == "dynamic":
            x, step, zero = self.node("DynamicQuantizeLinear", x, outputs=3)
            sums = self.node(f"{operator}Integer", x, weights[0], zero, **attributes)
            return self.node("Mul", self.node("Cast", sums, to=1), self.node("Mul", step, weights[1]))
        return self.rounded(self.node(operator, x, self.node("DequantizeLinear", *weights), **attributes))

    def dense(self, x, rows, columns):
        return self.product("MatMul", x, (rows, columns), rows)

    def conv(self, x, inputs, outputs, size, group=1):
        shape = (outputs, inputs // group, size, size)
        return self.product("Conv", x, shape, np.prod(shape[1:]), pads=[size // 2] * 4, group=group)

    def finish(self, shape, body):
        x = self.rounded(self.node("Cast", "x", to=helper.np_dtype_to_tensor_dtype(self.dtype)))
        y = self.node("Cast", body(x), to=1)
        graph = helper.make_graph(self.nodes, "rounding", [port("x", shape)], [port(y, None)], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


def perceptron(net):
    def body(x):
        for _ in range(5):
            x = net.rounded(net.node("Tanh", net.dense(x, 96, 96)))
        return net.dense(x, 96, net.random.choice([1, 40]))

    return net.finish([int(net.random.choice([1, 64])), 96], body)


def residual_blocks(net):
    def body(x):
        for _ in range(3):
            y = net.rounded(net.node("Relu", net.conv(x, 16, 32, 3)))
            y = net.conv(net.rounded(net.node("Relu", net.conv(y, 32, 32, 3, group=32))), 32, 16, 1)
            x = net.rounded(net.node("Add", x, y))
        x = net.rounded(net.node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]))
        return net.dense(net.rounded(net.node("Flatten", x)), 16 * 10 * 10, 10)

    return net.finish([1, 16, 20, 20], body)


def transformer(net):
    def body(x):
        for _ in range(2):
            y = net.rounded(net.node("LayerNormalization", x, net.constant(np.ones(32))))
            queries, keys, values = (net.dense(y, 32, 32) for _ in range(3))
            scores = net.node("MatMul", queries, net.node("Transpose", keys))
            shares = net.node("Softmax", net.rounded(net.node("Mul", scores, net.constant(32**-0.5))))
            x = net.rounded(net.node("Add", x, net.rounded(net.node("MatMul", shares, values))))
            y = net.dense(net.rounded(net.node("Gelu", net.dense(x, 32, 128))), 128, 32)
            x = net.rounded(net.node("Add", x, y))
        return x

    return net.finish([80, 32], body)


NETWORKS = [perceptron, residual_blocks, transformer]
