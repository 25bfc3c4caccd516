"""A Llama-like decoder in plain PyTorch, with a cache that grows and with one of a fixed size."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import tensorkiln as kiln

from ..zoo.weights import randomise
from .setting import Setting

# Takes a layer's number, its queries and its new keys and values.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    key_heads: int
    head_size: int
    inner: int
    vocabulary: int
    most_tokens: int = 1024


SMOLLM2_360M = Shape(32, 15, 5, 64, 2560, 49152, 8192)
SMALL = Shape(1, 4, 2, 64, 512, 512)
ODD = Shape(1, 3, 1, 24, 101, 331)


class _Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, shared = shape.heads * shape.head_size, shape.key_heads * shape.head_size
        linear = partial(nn.Linear, bias=False)
        self.query, self.key, self.value, self.project = (
            linear(width, size) for size in (width, shared, shared, width)
        )
        self.gate, self.up = linear(width, shape.inner), linear(width, shape.inner)
        self.down = linear(shape.inner, width)
        self.attention_norm, self.feed_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        def rotate(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cos + torch.cat([-second, first], -1) * sin

        y = self.attention_norm(x)
        query, key, value = (
            layer(y).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        x = x + self.project(attend(rotate(query), rotate(key), value).transpose(1, 2).flatten(2))
        y = self.feed_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.heads * shape.head_size
        self.words = nn.Embedding(shape.vocabulary, width)
        self.layers = nn.ModuleList(_Layer(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(width, 1e-5)
        frequencies = 100_000 ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
        angles = (torch.arange(shape.most_tokens)[:, None] * frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, input_ids: Tensor, past: list[Tensor]) -> dict[str, Any]:
        """`past` has the keys and then the values of each layer. The logits are the last token's."""
        start = past[0].shape[2]
        present: list[Tensor] = []
        every = torch.arange(start + input_ids.shape[1])
        positions = start + torch.arange(input_ids.shape[1])
        mask = every <= positions[:, None]

        def attend(layer: int, query: Tensor, *new: Tensor) -> Tensor:
            present.extend(torch.cat([past[2 * layer + i], new[i]], 2) for i in range(2))
            return functional.scaled_dot_product_attention(query, *present[-2:], mask, enable_gqa=True)

        return {"logits": self.logits(self.hidden(input_ids, positions, attend)[:, -1]), "present": present}

    def hidden(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        x, cos, sin = self.words(ids), self.cos[positions], self.sin[positions]
        for number, layer in enumerate(self.layers):
            x = layer(x, cos, sin, partial(attend, number))
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(self.norm(hidden), self.words.weight)

    def without_cache(self, ids: Tensor) -> Tensor:
        """The logits after every token."""

        def attend(_: int, *operands: Tensor) -> Tensor:
            return functional.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)

        return self.logits(self.hidden(ids, torch.arange(ids.shape[1], device=ids.device), attend))

    def cache_of(self, length: int) -> list[Tensor]:
        sizes = 1, self.shape.key_heads, length, self.shape.head_size
        return [torch.randn(sizes, dtype=self.cos.dtype) for _ in range(2 * self.shape.layers)]


class StaticCache(nn.Module):
    """Every step has the same shapes and addresses, as PyTorch's CUDA graphs need."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        super().__init__()
        self.decoder, self.capacity = decoder, capacity
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for number, piece in enumerate(decoder.cache_of(capacity)):
            self.register_buffer(f"cache_{number}", piece.zero_())

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The last token's logits, and the likeliest next token."""
        shape = self.decoder.shape
        positions = self.length + torch.arange(ids.shape[1], device=ids.device)
        mask = torch.arange(self.capacity, device=ids.device) <= positions[:, None]
        # A group's heads go as more queries of one head, which PyTorch's fused kernels take with a mask.
        mask = mask.repeat(shape.heads // shape.key_heads, 1)

        def attend(layer: int, query: Tensor, *new: Tensor) -> Tensor:
            cache = [getattr(self, f"cache_{2 * layer + i}") for i in range(2)]
            for piece, added in zip(cache, new, strict=True):
                piece[:, :, positions] = added
            grouped = query.reshape(1, shape.key_heads, -1, shape.head_size)
            return functional.scaled_dot_product_attention(grouped, *cache, mask).reshape(query.shape)

        logits = self.decoder.logits(self.decoder.hidden(ids, positions, attend)[:, -1])
        self.length.add_(ids.shape[1])
        return logits, logits.argmax(-1, keepdim=True)


def build(shape: Shape) -> Decoder:
    """In float32, with the same random weights in every process."""
    torch.manual_seed(0)
    net: Decoder = Decoder(shape).eval().requires_grad_(False)
    randomise(net, lambda: net.without_cache(torch.randint(shape.vocabulary, (1, 16))))
    return net


def to_module(net: Decoder) -> tuple[kiln.Module, dict[str, str]]:
    """With the pairs for `state=`."""
    past, tokens = net.cache_of(5), torch.export.Dim.DYNAMIC
    sizes = {1: tokens}, [{2: torch.export.Dim("past")}] * len(past)
    module = kiln.from_torch(net, (torch.arange(3)[None], past), dynamic_shapes=sizes)
    return module, {f"past_{i}": f"present_{i}" for i in range(len(past))}


def compile_with_state(net: Decoder, setting: Setting) -> kiln.Model:
    module, state = to_module(net)
    return setting.build(module, state=state)


def expected_logits(net: Decoder, pieces: Sequence[Tensor], device: str = "cpu") -> list[Tensor]:
    """After each piece of a text, in float64 and without a cache."""
    logits = copy.deepcopy(net).to(device).double().without_cache(torch.cat(list(pieces), 1).to(device))
    return [logits[:, end - 1].cpu() for end in accumulate(piece.shape[1] for piece in pieces)]
