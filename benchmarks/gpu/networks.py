"""ResNet-50, ConvNeXt-Base and BERT-base in plain PyTorch, with weights that can show an error."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..zoo import Variant, example_inputs
from ..zoo.catalog import SMALL_VOCABULARY
from ..zoo.weights import randomise


def build(name: str, small: bool, batch: int = 1) -> tuple[nn.Module, list[Tensor]]:
    """A network in float32 and its inputs, the same in every process."""
    torch.manual_seed(0)
    net = architecture(name, small).eval()
    fitting = _inputs(name, small, batch=2, seed=1)
    randomise(net, lambda: net(*fitting))
    return net, _inputs(name, small, batch, seed=0)


def architecture(name: str, small: bool = False) -> nn.Module:
    if name == "resnet50":
        return _resnet((1, 1, 1, 1), 8) if small else _resnet((3, 4, 6, 3), 64)
    if name == "convnext_base":
        return _convnext((1, 1, 1, 1), 16) if small else _convnext((3, 3, 27, 3), 128)
    return _Bert(1, 2, SMALL_VOCABULARY) if small else _Bert(12, 12, 30522)


def _inputs(name: str, small: bool, batch: int, seed: int) -> list[Tensor]:
    is_text = name == "bert_base"
    arrays = example_inputs(Variant(name, batch, 32 if small else 128, small=small and is_text), seed)
    tensors = [torch.from_numpy(array) for array in arrays.values()]
    return tensors if is_text or not small else [tensors[0][:, :, :64, :64].contiguous()]


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv_norm(inputs, width, 1), nn.ReLU(inplace=True),
            *_conv_norm(width, width, 3, stride), nn.ReLU(inplace=True),
            *_conv_norm(width, 4 * width, 1),
        )  # fmt: skip
        self.shortcut = nn.Sequential(
            *(_conv_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else [])
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def _resnet(depths: Sequence[int], width: int) -> nn.Module:
    layers = [*_conv_norm(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(_Bottleneck(channels, width << stage, 2 if stage > 0 and block == 0 else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class _ChannelNorm(nn.LayerNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_scale = nn.Parameter(torch.ones(width, 1, 1))
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        mixed: Tensor = self.mix(self.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return x + self.layer_scale * mixed


def _convnext(depths: Sequence[int], width: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 4), _ChannelNorm(width)]
    for stage, depth in enumerate(depths):
        if stage > 0:
            layers += [_ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, 2)]
            width *= 2
        layers += [_ConvNextBlock(width) for _ in range(depth)]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), _ChannelNorm(width), nn.Flatten(), nn.Linear(width, 1000)
    )


class _BertLayer(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        width = 64 * heads
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.attention_norm = nn.LayerNorm(width, eps=1e-12)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.feed_norm = nn.LayerNorm(width, eps=1e-12)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            layer(x).view(*x.shape[:2], -1, 64).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
        x = self.attention_norm(x + self.project(attended.transpose(1, 2).reshape(x.shape)))
        result: Tensor = self.feed_norm(x + self.feed(x))
        return result


class _Bert(nn.Module):
    def __init__(self, depth: int, heads: int, vocabulary: int) -> None:
        super().__init__()
        width = 64 * heads
        self.words, self.positions, self.types = (
            nn.Embedding(count, width) for count in (vocabulary, 512, 2)
        )
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.layers = nn.ModuleList(_BertLayer(heads) for _ in range(depth))
        self.pooler = nn.Linear(width, width)

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(self.words(ids) + self.types(types) + self.positions.weight[: ids.shape[1]])
        added = (1 - mask[:, None, None, :].to(x.dtype)) * -10000
        for layer in self.layers:
            x = layer(x, added)
        return x, torch.tanh(self.pooler(x[:, 0]))
