"""`relay.testing.resnet`: the pre-activation ResNet of He et al., with random weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._ir.expr import Function, var
from .._ir.module import IRModule
from .._ir.ops import convolution, layers, pooling
from .._ir.traversal import free_vars
from .._runtime.arrays import NDArray
from .workloads import create_workload

_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


class _Layers:
    """Weights are declared without types, which are inferred."""

    def __init__(self, layout: str) -> None:
        self._layout = layout

    def conv(self, x: Any, name: str, channels: int, size: int, stride: int = 1) -> Any:
        return convolution.conv2d(
            x,
            var(f"{name}_weight"),
            strides=(stride, stride),
            padding=(size // 2, size // 2),
            channels=channels,
            kernel_size=(size, size),
            data_layout=self._layout,
            kernel_layout="OIHW" if self._layout == "NCHW" else "HWIO",
        )

    def norm(self, x: Any, name: str, scale: bool = True) -> Any:
        statistics = [var(f"{name}_{part}") for part in ("gamma", "beta", "moving_mean", "moving_var")]
        return layers.batch_norm(x, *statistics, axis=self._layout.index("C"), epsilon=2e-5, scale=scale)[0]

    def activate(self, x: Any, name: str) -> Any:
        return layers.relu(self.norm(x, name))

    def unit(self, x: Any, name: str, width: int, stride: int, is_first: bool, is_bottleneck: bool) -> Any:
        plan = [(width // 4, 1), (width // 4, 3), (width, 1)] if is_bottleneck else [(width, 3), (width, 3)]
        start = self.activate(x, f"{name}_bn1")
        y = self.conv(start, f"{name}_conv1", *plan[0], stride)
        for number, (channels, size) in enumerate(plan[1:], 2):
            y = self.conv(self.activate(y, f"{name}_bn{number}"), f"{name}_conv{number}", channels, size)
        return y + (self.conv(start, f"{name}_sc", width, 1, stride) if is_first else x)


def _plan(num_layers: int, height: int) -> tuple[Sequence[int], int, bool]:
    """The units of each stage, the width of the stem, and whether units are bottlenecks."""
    if height > 28:
        if num_layers in _UNITS:
            return _UNITS[num_layers], 64, num_layers >= 50
    else:
        per_stage, rest = divmod(num_layers - 2, 9 if num_layers >= 164 else 6)
        if rest == 0 and per_stage > 0:
            return (per_stage,) * 3, 16, num_layers >= 164
    raise ValueError(f"there is no ResNet of {num_layers} layers for images of height {height}")


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    height = image_shape[layout.index("H") - 1]
    (units, stem, is_bottleneck), make = _plan(num_layers, height), _Layers(layout)
    x = make.norm(var("data", shape=(batch_size, *image_shape), dtype=dtype), "bn_data", scale=False)
    if height <= 32:
        x = make.conv(x, "conv0", stem, 3)
    else:
        x = make.activate(make.conv(x, "conv0", stem, 7, 2), "bn0")
        x = pooling.max_pool2d(x, (3, 3), (2, 2), padding=(1, 1), layout=layout)
    for stage, count in enumerate(units):
        width = stem * 2**stage * (4 if is_bottleneck else 1)
        for unit in range(count):
            stride = 2 if unit == 0 and stage > 0 else 1
            x = make.unit(x, f"stage{stage + 1}_unit{unit + 1}", width, stride, unit == 0, is_bottleneck)
    x = layers.batch_flatten(pooling.global_avg_pool2d(make.activate(x, "bn1"), layout=layout))
    x = layers.bias_add(layers.dense(x, var("fc1_weight"), units=num_classes), var("fc1_bias"), axis=-1)
    scores = layers.softmax(x)
    return Function(free_vars(scores), scores)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> tuple[IRModule, dict[str, NDArray]]:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
