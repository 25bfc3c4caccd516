"""Products of bytes, and weights of 4 and 8 bits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, randint, randn
from torch.nn import functional

import tensorkiln as kiln
from tensorkiln import ops

from . import decoder, operators
from .setting import Checks, Function, Setting, on_host, reference, relative_error

# A product with narrow weights may round its data to bytes.
_ROUNDED_DATA = 2e-2
# How far the quantiser may move a weight, as a fraction of the largest.
_ROUNDED_WEIGHTS = {"int8": 0.04, "int4": 0.2}


def _bytes(dtype: torch.dtype, *shape: int) -> Tensor:
    """One slice is at the end of the range, where sums are largest and signs matter most."""
    limits = torch.iinfo(dtype)
    x = randint(limits.min, limits.max + 1, shape, dtype=dtype)
    x[-1] = limits.min or limits.max
    return x


def _built(setting: Setting, function: Callable[..., kiln.Value], inputs: Sequence[Tensor]) -> list[Tensor]:
    builder = kiln.Builder()
    values = [builder.input(f"x{i}", x.numpy().dtype, list(x.shape)) for i, x in enumerate(inputs)]
    return setting.run(setting.build(builder.finish(function(builder, *values))), inputs)


def _matmul(rows: int, depth: int, columns: int, setting: Setting) -> float:
    """Integers must be exact: of unsigned and of signed data, with constant weights and with an input."""
    a, signed = _bytes(torch.uint8, rows, depth), _bytes(torch.int8, rows, depth)
    b = _bytes(torch.int8, columns, depth).T.contiguous()

    def products(_: kiln.Builder, a: kiln.Value, signed: kiln.Value, given: kiln.Value) -> Any:
        return [ops.integer_matmul(*pair) for pair in [(a, b.numpy()), (signed, b.numpy()), (a, given)]]

    expected = [(x.double() @ b.double()).int() for x in (a, signed, a)]
    return setting.expect(_built(setting, products, [a, signed, b]), expected)


def _conv(image: Sequence[int], filters: int, size: int, stride: int, groups: int, setting: Setting) -> float:
    x, weights = _bytes(torch.uint8, *image), _bytes(torch.int8, filters, image[1] // groups, size, size)
    options: Any = {"padding": size // 2, "groups": groups}
    actual = _built(
        setting, lambda _, x: ops.integer_conv(x, weights.numpy(), strides=stride, **options), [x]
    )
    expected = functional.conv2d(x.double(), weights.double(), stride=stride, **options)
    return setting.expect(actual, [expected.int()])


def _zero_points(setting: Setting) -> float:
    """The QDQ form, whose padding holds the zero point."""
    x, weights = _bytes(torch.uint8, 2, 40, 13, 9), _bytes(torch.int8, 56, 40, 3, 3)
    scales, bias = (1 + torch.rand(56, 1, 1, 1)) / 1000, randn(56)

    def layer(builder: kiln.Builder, x: kiln.Value) -> kiln.Value:
        kernel = ops.dequantize(builder.constant(weights.numpy()), scales.numpy())
        return ops.relu(ops.conv(ops.dequantize(x, 1 / 64, 131), kernel, bias.numpy(), padding=1))

    expected = functional.conv2d((x.double() - 131) / 64, weights * scales.double(), bias.double(), padding=1)
    return setting.expect(_built(setting, layer, [x]), [expected.relu()])


def _as_near_as_the_cpu(actual: list[Tensor], on_cpu: list[Tensor], expected: list[Tensor]) -> float:
    """What quantising loses is the model's own, so the CPU's error is the measure."""
    error, allowed = relative_error(actual, expected), 1.5 * relative_error(on_cpu, expected)
    if not error <= allowed < 0.75:
        raise AssertionError(f"the error is {error:.2g}, and {allowed / 1.5:.2g} on the CPU")
    return error


def _calibrated(case: str, setting: Setting) -> float:
    net, (x,) = operators.CONTRACTIONS[case]()
    module = kiln.quantize(kiln.from_torch(net.eval(), (x,)), [x.numpy(), randn(x.shape).numpy()])
    actual = setting.run(setting.build(module), [x])
    return _as_near_as_the_cpu(actual, on_host(kiln.compile(module)(x)), reference(net, [x]))


def _narrow(weights: str, depth: int, columns: int, setting: Setting) -> float:
    """The reference has the rounded weights, which the CPU gives for an identity matrix."""
    net = nn.Linear(depth, columns, bias=False).to(setting.dtype).eval().requires_grad_(False)
    example, rows = randn(3, depth, dtype=setting.dtype), ({0: torch.export.Dim("rows")},)
    module = kiln.quantize(kiln.from_torch(net, (example,), dynamic_shapes=rows), weights=weights)
    (rounded,) = on_host(kiln.compile(module)(torch.eye(depth, dtype=setting.dtype)))
    if not 2e-3 < (moved := relative_error([rounded], [net.weight.T])) < _ROUNDED_WEIGHTS[weights]:
        raise AssertionError(f"quantising has moved the weights by {moved:.2g}")
    model, runs = setting.build(module), [randn(n, depth, dtype=setting.dtype) for n in (1, 2, 7, 64, 131, 1)]
    return max(
        setting.expect(setting.run(model, [x]), [x.double() @ rounded.double()], _ROUNDED_DATA) for x in runs
    )


class _Blocks(nn.Module):
    """Weights from elsewhere, as codes with a scale and a zero point for each block."""

    def __init__(self, levels: int, depth: int, columns: int, block: int) -> None:
        super().__init__()
        self.register_buffer("codes", randint(levels, (columns, depth // block, block), dtype=torch.uint8))
        self.register_buffer("zeros", randint(levels, (columns, depth // block, 1), dtype=torch.uint8))
        self.register_buffer("scales", (0.5 + torch.rand(columns, depth // block, 1)).half().float() / levels)

    def forward(self, x: Tensor) -> Tensor:
        steps = self.codes.to(x.dtype) - self.zeros.to(x.dtype)
        return functional.linear(x, (steps * self.scales).flatten(1))


def _in_blocks(levels: int, depth: int, columns: int, block: int, setting: Setting) -> float:
    net = Function(lambda layer, one, many: (layer(one), layer(many)), _Blocks(levels, depth, columns, block))
    return operators.check_case(lambda: (net, [randn(1, depth), randn(67, depth)]), setting)


def _narrow_decoder(weights: str, setting: Setting) -> float:
    """Its table is both looked up and multiplied, and its cache becomes float16."""
    net = decoder.build(decoder.SMALL)
    module, state = decoder.to_module(net)
    module, pieces = kiln.quantize(module, weights=weights), randint(512, (1, 45)).split([37, *8 * [1]], 1)

    def logits(model: kiln.Model) -> list[Tensor]:
        held = model.new_state()
        return [torch.cat([on_host(model(ids, state=held))[0] for ids in pieces])]

    actual, on_cpu = logits(setting.build(module, state=state)), logits(kiln.compile(module, state=state))
    return _as_near_as_the_cpu(actual, on_cpu, [torch.cat(decoder.expected_logits(net, pieces))])


_ONCE, _TWICE = ["float32"], ["float32", "float16"]
CHECKS: Checks = {
    "int8_matmul": (partial(_matmul, 128, 768, 256), _ONCE),
    "int8_matmul_odd": (partial(_matmul, 37, 101, 53), _ONCE),
    "int8_matmul_one_row": (partial(_matmul, 1, 2048, 1000), _ONCE),
    "int8_matmul_deep": (partial(_matmul, 17, 8200, 40), _ONCE),
    "int8_conv": (partial(_conv, (1, 64, 28, 28), 64, 3, 1, 1), _ONCE),
    "int8_conv_odd": (partial(_conv, (3, 13, 17, 11), 27, 3, 2, 1), _ONCE),
    "int8_conv_stem": (partial(_conv, (1, 3, 64, 64), 32, 7, 2, 1), _ONCE),
    "int8_conv_grouped": (partial(_conv, (2, 64, 9, 9), 96, 3, 1, 2), _ONCE),
    "int8_conv_depthwise": (partial(_conv, (2, 40, 15, 9), 40, 3, 1, 40), _ONCE),
    "int8_zero_points": (_zero_points, _ONCE),
    "int8_calibrated_convolutions": (partial(_calibrated, "conv_chain_wide"), _ONCE),
    "int8_calibrated_mlp": (partial(_calibrated, "mlp"), _ONCE),
    "weights_int4": (partial(_narrow, "int4", 1024, 512), [*_TWICE, "medium"]),
    "weights_int4_odd": (partial(_narrow, "int4", 333, 77), _TWICE),
    "weights_int8": (partial(_narrow, "int8", 1024, 512), [*_TWICE, "medium"]),
    "weights_int8_odd": (partial(_narrow, "int8", 333, 77), _TWICE),
    "weights_in_blocks_of_4_bits": (partial(_in_blocks, 16, 960, 320, 32), ["float32", "tf32", "medium"]),
    "weights_in_blocks_of_8_bits": (partial(_in_blocks, 256, 384, 101, 128), ["float32", "medium"]),
    "weights_int4_decoder": (partial(_narrow_decoder, "int4"), _ONCE),
    "weights_int8_decoder": (partial(_narrow_decoder, "int8"), _ONCE),
}
