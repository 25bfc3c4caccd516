"""Single ONNX nodes in realistic and in lopsided shapes, whose work grows in step with a factor."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from .zoo import Arrays


@dataclass(frozen=True)
class Operand:
    """Numbers spread evenly from `low` to `high`. Weights are part of the model, and the others are fed."""

    shape: tuple[int, ...]
    low: ArrayLike = -1
    high: ArrayLike = 1
    dtype: str = "float32"
    is_weight: bool = False

    def array(self, random: np.random.Generator) -> NDArray[Any]:
        return random.uniform(np.asarray(self.low), np.asarray(self.high), self.shape).astype(self.dtype)


@dataclass(frozen=True)
class Case:
    operator: str
    variant: str
    # What is not an Operand is a constant, and None is left out.
    operands: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.operator} {self.variant}".strip()

    def model_and_inputs(self) -> tuple[onnx.ModelProto, Arrays]:
        random = np.random.default_rng(0)
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(self.operands)]
        inputs, constants, ports = {}, [], []
        for name, operand in zip(names, self.operands, strict=True):
            if not isinstance(operand, Operand):
                constants += [numpy_helper.from_array(np.asarray(operand), name)] if name else []
            elif operand.is_weight:
                constants.append(numpy_helper.from_array(operand.array(random), name))
            else:
                inputs[name] = operand.array(random)
                shape = (
                    [f"{name}_{i}" for i in range(len(operand.shape))] if self.is_symbolic else operand.shape
                )
                ports.append(
                    helper.make_tensor_value_info(
                        name, helper.np_dtype_to_tensor_dtype(inputs[name].dtype), shape
                    )
                )
        results = ["y", "z"] if self.operator == "TopK" else ["y"]
        node = helper.make_node(self.operator, names, results, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph([node], "case", ports, outputs, constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), inputs

    @property
    def is_symbolic(self) -> bool:
        return "symbolic" in self.variant


def _case(operator: str, variant: str, *operands: Any, **attributes: Any) -> Case:
    return Case(operator, variant, operands, attributes)


def _x(*shape: int, low: float = -1, high: float = 1) -> Operand:
    return Operand(shape, low, high)


def _weights(*shape: int) -> Operand:
    return Operand(shape, is_weight=True)


def _indices(limit: int, *shape: int) -> Operand:
    return Operand(shape, 0, limit, "int64")


def _elementwise(n: int) -> list[Case]:
    unary = (
        "Acos Asin Asinh Atan Atanh Cos Cosh Elu Erf Exp Gelu Mish Round Sigmoid Sin Sinh Softplus Tan Tanh"
    )
    return [
        *(_case(name, "", _x(100 * n, 1000)) for name in unary.split()),
        *(_case(name, "", _x(100 * n, 1000, low=1, high=9)) for name in ("Acosh", "Log", "Sqrt")),
        _case("Sin", "huge angles", _x(100 * n, 1000, high=1e7)),
        _case("Pow", "", _x(100 * n, 1000, low=0), np.float32(0.3)),
        _case("Mod", "floats", _x(100 * n, 1000, high=100), np.float32(3), fmod=1),
        _case("Mod", "integers", _indices(9999, 100 * n, 1000), np.int64(7)),
        _case("Add", "short rows", _x(30_000 * n, 3), _x(3)),
        _case("Add", "outer", _x(30_000 * n, 1), _x(1, 3)),
        _case("Cast", "to float16", _x(100 * n, 1000), to=onnx.TensorProto.FLOAT16),
    ]


def _along_axes(n: int) -> list[Case]:
    layouts = {
        "rows": (_x(200 * n, 1000), 1),
        "short rows": (_x(50_000 * n, 3), 1),
        "one row": (_x(1, 200_000 * n), 1),
        "columns": (_x(200 * n, 1024), 0),
        "few columns": (_x(50_000 * n, 3), 0),
    }
    return [
        case
        for name, (x, axis) in layouts.items()
        for case in (
            *(_case(operator, name, x, [axis]) for operator in ("ReduceSum", "ReduceMax", "ReduceLogSumExp")),
            *(_case(operator, name, x, axis=axis) for operator in ("ArgMax", "Softmax")),
            _case("CumSum", name, x, axis),
        )
    ]


def _sorting(n: int) -> list[Case]:
    return [
        _case("TopK", "all of one row", _x(20_000 * n), [20_000 * n]),
        _case("TopK", "all of rows", _x(20 * n, 1000), [1000]),
        _case("TopK", "all of short rows", _x(1000 * n, 16), [16]),
        _case("TopK", "all of columns", _x(500, 40 * n), [500], axis=0),
        _case("TopK", "1 of many", _x(n, 50_000), [1]),
        _case("TopK", "50 of many", _x(n, 50_000), [50]),
        _case("TopK", "300 of 8400", _x(2 * n, 8400), [300]),
        _case("TopK", "2 of 64", _x(1000 * n, 64), [2]),
        _case("Unique", "", _indices(5000, 10_000 * n)),
    ]


def _signals(n: int) -> list[Case]:
    return [
        _case("DFT", "8192", _x(n, 8192, 1), None, 1, onesided=1),
        _case("DFT", "long", _x(1, 4800 * n, 1), None, 1, onesided=1),
        _case("DFT", "prime", _x(1, 1000 * n + 9, 2), None, 1),
        _case("DFT", "short", _x(1000 * n, 16, 2), None, 1),
        _case("DFT", "columns, inverse", _x(1, 256, 32 * n, 2), None, 1, inverse=1),
        _case("DFT", "symbolic", _x(1, 4800 * n, 1), None, 1, onesided=1),
        *(
            _case("STFT", str(length), _x(1, 40 * n * step + length, 1), step, _weights(length), length)
            for length, step in ((20, 5), (400, 160), (512, 128), (2048, 512))
        ),
    ]


def _windows(n: int) -> list[Case]:
    image, twice = _x(1, 64, 10 * n, 56), {"strides": [2, 2], "pads": [1] * 4}
    return [
        _case("ConvTranspose", "inverse STFT", _x(1, 514, 20 * n), _weights(514, 1, 512), strides=[128]),
        _case(
            "ConvTranspose", "vocoder", _x(1, 256, 30 * n), _weights(256, 128, 16), strides=[8], pads=[4, 4]
        ),
        _case("ConvTranspose", "one channel", _x(1, 1, 100 * n), _weights(1, 1, 1024), strides=[256]),
        _case("ConvTranspose", "2x2", image, _weights(64, 32, 2, 2), strides=[2, 2]),
        _case("ConvTranspose", "4x4", image, _weights(64, 32, 4, 4), **twice),
        _case("ConvTranspose", "to RGB", image, _weights(64, 3, 4, 4), **twice),
        _case("ConvTranspose", "depthwise", image, _weights(64, 1, 4, 4), group=64, **twice),
        _case("ConvTranspose", "no stride", image, _weights(64, 1, 3, 3)),
        _case("Conv", "to one channel", image, _weights(1, 64, 3, 3)),
        _case("Conv", "long filter", _x(1, 1, 4000 * n), _weights(1, 1, 255)),
        _case("Conv", "depthwise", image, _weights(64, 1, 7, 7), group=64, pads=[3] * 4),
        _case("Conv", "dilated", image, _weights(64, 64, 3, 3), dilations=[4, 4], pads=[4] * 4),
        _case("MaxPool", "", image, kernel_shape=[3, 3], **twice),
        _case("MaxPool", "one channel", _x(1, 1, 50 * n, 500), kernel_shape=[9, 9]),
        _case("AveragePool", "", image, kernel_shape=[3, 3], **twice),
        _case("LRN", "", image, size=5),
        _case("Col2Im", "", _x(1, 256, 8 * n * 16), [32 * n, 64], [4, 4], strides=[4, 4]),
    ]


def _images(n: int) -> list[Case]:
    image, corners = _x(1, 64, 10 * n, 56), Operand((10 * n, 4), (0, 0, 25, 25), (24, 24, 50, 50))
    boxes = _x(1, 64, 50, 50), corners, _indices(1, 10 * n)
    return [
        *(
            _case("Resize", mode, image, None, np.array([1, 1, 2, 2], "float32"), mode=mode)
            for mode in ("nearest", "linear", "cubic")
        ),
        *(
            _case("GridSample", mode, _x(1, 32, 64, 64), _x(1, 8 * n, 64, 2), mode=mode)
            for mode in ("nearest", "linear")
        ),
        _case("GridSample", "RGB", _x(1, 3, 256, 256), _x(1, 25 * n, 256, 2)),
        _case("RoiAlign", "", *boxes, output_height=7, output_width=7, sampling_ratio=2),
        _case("RoiAlign", "adaptive", *boxes, output_height=7, output_width=7),
        _case(
            "NonMaxSuppression", "", _x(1, 1000 * n, 4), _x(1, 1, 1000 * n), [100], np.array([0.5], "float32")
        ),
        _case("InstanceNormalization", "", image, _weights(64), _weights(64)),
        _case("DepthToSpace", "", image, blocksize=2),
        _case("Pad", "reflect", image, [0, 0, 3, 3] * 2, mode="reflect"),
    ]


def _movement(n: int) -> list[Case]:
    table = _x(200 * n, 512)
    return [
        _case("Transpose", "", table),
        _case("Transpose", "to planes", _x(50 * n, 640, 3), perm=[2, 0, 1]),
        _case("Transpose", "to pixels", _x(3, 50 * n, 640), perm=[1, 2, 0]),
        _case("Concat", "columns", _x(50_000 * n, 1), _x(50_000 * n, 1), axis=1),
        _case("Slice", "reversed", table, [-1], [-513], [1], [-1]),
        _case("Tile", "short rows", _x(5000 * n, 3), [1, 8]),
        _case("Trilu", "", _x(n, 300, 300)),
        _case("Gather", "rows", _x(5000, 256), _indices(5000, 400 * n)),
        _case("Gather", "columns", table, _indices(512, 256), axis=1),
        _case("GatherElements", "", table, _indices(512, 200 * n, 256), axis=1),
        _case("GatherND", "", _x(300, 300), _indices(300, 20_000 * n, 2)),
        _case("ScatterND", "rows", table, _indices(200, 100 * n, 1), _x(100 * n, 512), reduction="add"),
        _case("ScatterElements", "", table, _indices(200, 100 * n, 512), _x(100 * n, 512), reduction="add"),
        _case("OneHot", "", _indices(1000, 100 * n), 1000, np.array([0, 1], "float32")),
        _case("NonZero", "", _indices(2, 100 * n, 500)),
    ]


def _products(n: int) -> list[Case]:
    return [
        _case("MatMul", "to one column", _x(500 * n, 512), _weights(512, 1)),
        _case("MatMul", "deep", _x(4, 20_000 * n), _x(20_000 * n, 4)),
        _case("MatMul", "many small", _x(5000 * n, 3, 3), _x(5000 * n, 3, 3)),
        _case("Det", "", _x(1000 * n, 4, 4)),
        _case("LSTM", "", _x(20 * n, 1, 64), _weights(1, 64, 64), _weights(1, 64, 16), hidden_size=16),
        _case("LayerNormalization", "short rows", _x(20_000 * n, 6), _weights(6)),
    ]


def all_cases(factor: int) -> list[Case]:
    families = _elementwise, _along_axes, _sorting, _signals, _windows, _images, _movement, _products
    return [case for family in families for case in family(factor)]
