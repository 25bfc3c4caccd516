"""Products with quantised weights, as one ONNX model, and what NumPy makes of them."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Case:
    depth: int
    columns: int
    bits: int = 4
    block: int = 32
    # None, "bytes" or "floats".
    zeros: str | None = None
    rounds: bool = False
    # "nbits", "dequantize", or "steps" for whole multiples of a scale that four blocks share.
    form: str = "nbits"
    # If fewer than the bits allow.
    levels: int | None = None


CASES = [
    Case(96, 64, rounds=True),
    Case(100, 37, block=16, zeros="bytes", rounds=True),
    Case(300, 9, bits=8, block=128, zeros="bytes", rounds=True),
    Case(64, 33, bits=8, rounds=True),
    Case(130, 40, bits=8, block=64, zeros="bytes", rounds=True, levels=64),
    Case(48, 35, bits=8, block=16, zeros="bytes", levels=64),
    Case(96, 40, bits=2, zeros="bytes"),
    Case(70, 50, zeros="floats"),
    Case(1300, 32, bits=8, block=512),
    Case(45, 70, block=11, zeros="bytes", form="dequantize"),
    Case(200, 48, zeros="bytes", form="steps"),
]


def _packed(codes, bits):
    """Each row's codes in bytes, from the low bits up."""
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % per_byte)]).reshape(len(codes), -1, per_byte)
    return (codes << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def rounded_rows(x, group):
    """Each group of a row as bytes times its largest magnitude over 127."""
    parts = []
    for start in range(0, x.shape[-1], group):
        part = x[..., start : start + group]
        peak = np.abs(part).max(-1, keepdims=True, initial=2.0**-120)
        parts.append(np.rint(part * (np.float32(127) / peak)) * peak.astype(np.float64) / 127)
    return np.concatenate(parts, -1)


class Products:
    """Each case has an input and an output of its own."""

    def __init__(self, cases, rows="rows", seed=0):
        self.cases, self._rows, self._random = cases, rows, np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        self.weights = [self._add(i, case) for i, case in enumerate(cases)]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, inputs, output=None, **attributes):
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _add(self, i, case):
        random, levels = self._random, case.levels or 2**case.bits
        shape = case.columns, -(-case.depth // case.block)
        codes = random.integers(levels, size=(case.columns, shape[1] * case.block))
        scales = (random.normal(size=shape) / levels).astype(np.float32)
        zeros = np.full(shape, levels // 2) if case.zeros is None else random.integers(levels, size=shape)
        if case.zeros == "floats":
            zeros = random.uniform(0, levels, shape).astype(np.float32)
        if case.form == "nbits":
            inputs = [_packed(codes, case.bits).reshape(*shape, -1), scales.ravel()]
            if case.zeros:
                inputs.append((zeros if case.zeros == "floats" else _packed(zeros, case.bits)).ravel())
            sizes = {"K": case.depth, "N": case.columns, "bits": case.bits, "block_size": case.block}
            inputs = [f"x{i}", *map(self.constant, inputs)]
            self.node(
                "MatMulNBits",
                inputs,
                f"y{i}",
                domain="com.microsoft",
                accuracy_level=4 * case.rounds,
                **sizes,
            )
        else:
            scales = self._dequantize(i, case, codes[:, : case.depth], scales, zeros)
        spread = np.arange(case.depth) // case.block
        return ((codes[:, : case.depth] - zeros[:, spread]) * scales[:, spread].astype(np.float64)).T

    def _dequantize(self, i, case, codes, scales, zeros):
        """Gives the scale of each block."""

        def nibbles(array):
            data = _packed(array.T.reshape(1, -1), 4).tobytes()
            name = f"constant{len(self.constants)}"
            self.constants.append(helper.make_tensor(name, TensorProto.UINT4, array.T.shape, data, raw=True))
            return name

        steps = (
            self._random.integers(1, 9, scales.shape).astype(np.float32) if case.form == "steps" else scales
        )
        inputs = [nibbles(codes), self.constant(steps.T.copy()), nibbles(zeros)]
        weights = self.node("DequantizeLinear", inputs, axis=0, block_size=case.block)
        if case.form == "steps":
            shared = scales[:, :1] / 8
            weights, scales = self.node("Mul", [weights, self.constant(shared.T.copy())]), steps * shared
        self.node("MatMul", [f"x{i}", weights], f"y{i}")
        return scales

    def model(self):
        def ports(letter, widths):
            return [
                helper.make_tensor_value_info(f"{letter}{i}", TensorProto.FLOAT, [self._rows, width])
                for i, width in enumerate(widths)
            ]

        inputs = ports("x", [case.depth for case in self.cases])
        outputs = ports("y", [case.columns for case in self.cases])
        graph = helper.make_graph(self.nodes, "products", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feed(self, rows):
        return {
            f"x{i}": self._random.standard_normal((rows, case.depth), np.float32)
            for i, case in enumerate(self.cases)
        }

    def expected(self, feed):
        return [
            ((rounded_rows(x, case.block) if case.rounds else x) @ weights).astype(np.float32)
            for case, x, weights in zip(self.cases, feed.values(), self.weights, strict=True)
        ]


def with_ports(products, inputs, outputs):
    model = products.model()
    model.graph.ClearField("input")
    model.graph.ClearField("output")
    model.graph.input.extend(helper.make_tensor_value_info(name, *port) for name, port in inputs.items())
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return model


def of_one_input(cases):
    products = Products(cases)
    for node in products.nodes:
        node.input[0] = "x"
    return products
