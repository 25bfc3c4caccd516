"""Small networks that between them reach every GPU schedule, at round and at odd sizes."""

import os
import pickle
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn, randint, randn
from torch.nn import functional

from . import networks
from .setting import Function, Setting, cast, on_host, reference, relative_error

Case = Callable[[], tuple[nn.Module, list[Tensor]]]


def check_case(case: Case, setting: Setting) -> float:
    """The first run is on poisoned memory. The others, which CUDA replays as graphs, must give its bits."""
    net, inputs = case()
    net, inputs = net.to(setting.dtype), cast(inputs, setting.dtype)
    model = setting.compile(net, inputs)
    with mock.patch.dict(os.environ, KILN_POISON="1"):
        first = setting.run(pickle.loads(pickle.dumps(model)), inputs)
    error = setting.expect(first, reference(net, inputs))
    # Other data in between shows a launch that reads what the run before left.
    others = [-tensor if tensor.is_floating_point() else tensor for tensor in inputs]
    placed, placed_others = setting.place(inputs), setting.place(others)
    for run in range(6 if setting.is_cuda else 1):
        model(*placed_others)
        if difference := relative_error(on_host(model(*placed)), first):
            raise AssertionError(f"repeat {run} differs from the first run by {difference:.2g}")
    return error


def _on(make: Callable[[], nn.Module], *shapes: tuple[int, ...]) -> Case:
    return lambda: (make(), [randn(shape) for shape in shapes])


def _of(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Case:
    return _on(lambda: Function(function), *shapes)


def _linear(rows: int, depth: int, columns: int) -> Case:
    return _on(lambda: nn.Linear(depth, columns), (rows, depth))


def _conv(channels: int, filters: int, size: int, image: tuple[int, int, int], **options: Any) -> Case:
    batch, height, width = image
    options = {"padding": size // 2, **options}
    return _on(
        lambda: nn.Sequential(nn.Conv2d(channels, filters, size, **options), nn.ReLU()),
        (batch, channels, height, width),
    )


def _conv_chain(channels: int, side: int) -> Case:
    """Its inner tensors take the layout that the schedules prefer."""

    def make() -> nn.Module:
        layers = [nn.Conv2d(channels, channels, size, padding=size // 2) for size in (1, 3, 3, 1)]
        return Function(lambda a, b, c, d, x: d(c(b(y := a(x)).relu()) + y), *layers)

    return _on(make, (1, channels, side, side))


def _mlp() -> nn.Module:
    return Function(
        lambda up, down, norm, x: norm(x + down(functional.gelu(up(x)))),
        nn.Linear(768, 3072),
        nn.Linear(3072, 768),
        nn.LayerNorm(768),
    )


def _small(name: str) -> Case:
    return lambda: networks.build(name, small=True)


def _special_values() -> tuple[nn.Module, list[Tensor]]:
    x = randn(9, 70)
    x[1, 3], x[2, 69], x[3, 0] = torch.nan, torch.inf, -torch.inf
    return Function(lambda x: (x.relu(), x.amax(1), x.amin(0), torch.maximum(x, -x), x.sigmoid())), [x]


def _product_of_special_values() -> tuple[nn.Module, list[Tensor]]:
    x = randn(40, 96)
    x[1, 3], x[17, 95], x[39, 0] = torch.nan, torch.inf, -torch.inf
    return nn.Linear(96, 72), [x]


def _integers() -> tuple[nn.Module, list[Tensor]]:
    def compute(a: Tensor, b: Tensor) -> object:
        return a // b, a % b, (a * b).sum(1), (a > 0) ^ (b > 3), a.to(torch.int8), (a > 0).any(0)

    return Function(compute), [randint(-(2**40), 2**40, (13, 77)), randint(1, 9, (13, 77))]


# These run at every precision.
CONTRACTIONS: dict[str, Case] = {
    "linear_square": _linear(128, 768, 768),
    "linear_odd": _linear(37, 101, 53),
    "linear_one_row": _linear(1, 2048, 1000),
    "linear_deep": _linear(49, 4096, 256),
    "linear_tall": _linear(3136, 128, 512),
    "linear_special_values": _product_of_special_values,
    "matmul_large": _of(torch.matmul, (1024, 512), (512, 1024)),
    "matmul_batched_odd": _of(torch.matmul, (3, 5, 33, 70), (5, 70, 19)),
    "matmul_transposed": _of(lambda a, b: a.T @ b.T, (96, 72), (40, 96)),
    "mlp": _on(_mlp, (1, 128, 768)),
    "conv_stem": _conv(3, 64, 7, (1, 224, 224), stride=2),
    "conv_patches": _conv(3, 128, 4, (1, 64, 64), stride=4, padding=0),
    "conv_3x3": _conv(64, 64, 3, (1, 56, 56)),
    "conv_1x1_strided": _conv(256, 512, 1, (1, 28, 28), stride=2),
    "conv_odd": _conv(13, 27, 3, (3, 17, 11), stride=(2, 1), dilation=2),
    "conv_grouped": _conv(64, 96, 3, (2, 14, 14), groups=4),
    "conv_chain_wide": _conv_chain(64, 28),
    "conv_chain_deep": _conv_chain(512, 7),
    "conv_transposed": _on(lambda: nn.ConvTranspose2d(16, 24, 4, 2, 1), (1, 16, 9, 10)),
    "conv_3d": _on(lambda: nn.Conv3d(8, 16, 3, padding=1), (1, 8, 5, 6, 7)),
    "small_resnet": _small("resnet50"),
    "small_convnext": _small("convnext_base"),
    "small_bert": _small("bert_base"),
}

# These run in float32, float16 and bfloat16.
FLOATING: dict[str, Case] = {
    "elementwise": _of(
        lambda a, b: functional.gelu(a) * b.tanh() + (a * a + 1).log(), (64, 1024), (64, 1024)
    ),
    "elementwise_odd": _of(lambda a, b: a.exp() / (b.abs() + 1).sqrt(), (7, 13, 31), (13, 1)),
    "depthwise_7x7": _conv(128, 128, 7, (1, 28, 28), groups=128),
    "depthwise_odd": _conv(19, 19, 3, (2, 15, 9), stride=2, groups=19),
    "pooling": _of(
        lambda x: (functional.max_pool2d(x, 3, 2, 1), functional.avg_pool2d(x, 2), x.mean((2, 3))),
        (2, 40, 23, 18),
    ),
    "softmax": _of(
        lambda a, b, c: (a.softmax(1), b.softmax(0), c.log_softmax(1)), (70, 128), (33, 45), (3, 30001)
    ),
    "layer_norm": _on(lambda: nn.LayerNorm(768), (128, 768)),
    "layer_norm_odd": _on(lambda: nn.LayerNorm(77), (5, 3, 77)),
    "reductions": _of(lambda x: (x.sum(), x.amax(1), x.mean(0), x.var(2)), (37, 129, 50)),
    "transposes": _of(lambda a, b: (a.T + 1, b.permute(0, 2, 3, 1) * 2), (257, 130), (2, 33, 7, 9)),
    "movement": _of(
        lambda a, b: functional.pad(torch.cat([a[:, 1::2], b], 1), (1, 2)).flip(0), (5, 12, 7), (5, 3, 7)
    ),
    "special_values": _special_values,
}

# These run once.
OTHERS: dict[str, Case] = {
    "integers": _integers,
    "float64": _of(lambda a, b: (a.double() @ b.double()).sin(), (20, 30), (30, 10)),
    "embedding": lambda: (nn.Embedding(100, 48), [randint(100, (3, 17))]),
    "scatter": lambda: (
        Function(lambda x, at, add: x.index_add(0, at, add)),
        [randn(10, 33), randint(10, (50,)), randn(50, 33)],
    ),
    "scan_and_sort": _of(lambda x: (x.cumsum(1), *x.sort(1), *x.topk(5), x.argmax(1)), (6, 300)),
    "resize": _of(lambda x: functional.interpolate(x, scale_factor=1.5, mode="bilinear"), (1, 5, 12, 14)),
    "gru": _on(lambda: nn.GRU(16, 24), (5, 2, 16)),
    "input_as_output": _of(lambda x: (x, x + 1, x.clone()), (33,)),
    "scalar_and_empty": _of(lambda a, b: (a * 2, b + 1, b.sum(0)), (), (0, 3)),
}
