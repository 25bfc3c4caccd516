"""The list of models and their seeded example inputs. Nothing here needs PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from .variant import Arrays, Variant

CNNS = ("resnet50", "mobilenet_v2", "vgg16", "googlenet", "convnext_base")
TRANSFORMERS = ("bert_base", "vit_b_16", "gpt2")
OTHER_CNNS = (
    "densenet121",
    "efficientnet_b0",
    "mobilenet_v3_large",
    "regnet_y_400mf",
    "resnext50_32x4d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
)

# Sizes that the small networks and their inputs must agree on.
SMALL_VOCABULARY = 1000
SMALL_LAYERS = 2
SMALL_HEADS = 4
SMALL_WIDTH = 64
SMALL_IMAGE = 64
SMALL_FRAMES = 100

InputMaker = Callable[[Variant, Generator], Arrays]


@dataclass(frozen=True)
class Entry:
    inputs: InputMaker
    axes: dict[str, dict[int, str]] = field(default_factory=lambda: {"input": {0: "batch"}})
    """The dimensions that a symbolic variant names, by the start of the input's name."""
    has_small: bool = False
    has_tokens: bool = False


def _images(size: int, small_size: int = SMALL_IMAGE) -> InputMaker:
    def make(variant: Variant, rng: Generator) -> Arrays:
        # Noise at several scales: white noise alone averages out, and all images would score alike.
        side = small_size if variant.small else size
        image = np.zeros((variant.batch, 3, side, side), np.float32)
        for cells in (1, 4, 16, side):
            cell = np.arange(side) * cells // side
            image += rng.standard_normal((variant.batch, 3, cells, cells))[:, :, cell[:, None], cell]
        return {"input": image / np.sqrt(np.square(image).mean((1, 2, 3), keepdims=True))}

    return make


def _token_ids(variant: Variant, rng: Generator) -> Arrays:
    vocabulary = SMALL_VOCABULARY if variant.small else 30000
    return {"input_ids": rng.integers(vocabulary, size=(variant.batch, variant.tokens))}


def _padded_sentences(variant: Variant, rng: Generator) -> Arrays:
    lengths = rng.integers((variant.tokens + 1) // 2, variant.tokens + 1, size=(variant.batch, 1))
    positions = np.arange(variant.tokens)
    return {
        **_token_ids(variant, rng),
        "attention_mask": (positions < lengths).astype(np.int64),
        "token_type_ids": (positions >= lengths // 2).astype(np.int64),
    }


def _tokens_after_past(variant: Variant, rng: Generator) -> Arrays:
    layers, heads, width = (SMALL_LAYERS, SMALL_HEADS, SMALL_WIDTH) if variant.small else (12, 12, 768)
    past = 5
    inputs = _token_ids(variant, rng)
    for layer in range(layers):
        for part in ("key", "value"):
            shape = (variant.batch, heads, past, width // heads)
            inputs[f"past_{part}_{layer}"] = rng.standard_normal(shape, np.float32)
    return inputs


def _spectrograms(variant: Variant, rng: Generator) -> Arrays:
    frames = SMALL_FRAMES if variant.small else 3000
    return {"input": rng.standard_normal((variant.batch, 80, frames), np.float32) / 2}


_SEQUENCE = {"": {0: "batch", 1: "sequence"}}
_SEQUENCE_AND_PAST = {"input_ids": {0: "batch", 1: "sequence"}, "past_": {0: "batch", 2: "past"}}

CATALOG = {
    **{name: Entry(_images(224)) for name in (*CNNS, *OTHER_CNNS, "resnet18", "resnet50_pretrained")},
    "inception_v3": Entry(_images(299)),
    "resnet_qdq": Entry(_images(224), has_small=True),
    "resnet50_qdq": Entry(_images(224)),
    "mobilenet_v2_qdq": Entry(_images(224)),
    "vit_b_16": Entry(_images(224), has_small=True),
    "faster_rcnn": Entry(_images(320, 128), axes={}, has_small=True),
    "bert_base": Entry(_padded_sentences, _SEQUENCE, has_small=True, has_tokens=True),
    "bert_base_dynamic": Entry(_padded_sentences, _SEQUENCE, has_tokens=True),
    "minilm": Entry(_padded_sentences, _SEQUENCE, has_tokens=True),
    "gpt2": Entry(_token_ids, _SEQUENCE, has_small=True, has_tokens=True),
    "gpt2_cached": Entry(_tokens_after_past, _SEQUENCE_AND_PAST, has_small=True, has_tokens=True),
    "lstm": Entry(_token_ids, _SEQUENCE, has_small=True, has_tokens=True),
    "whisper_encoder": Entry(_spectrograms, has_small=True),
}


def entry_of(variant: Variant) -> Entry:
    entry = CATALOG.get(variant.name)
    if entry is None:
        raise ValueError(f"no model is called {variant.name!r}; there are {', '.join(sorted(CATALOG))}")
    if variant.small and not entry.has_small:
        raise ValueError(f"{variant.name} has no small configuration")
    if not entry.axes and (variant.symbolic or variant.batch != 1):
        raise ValueError(f"{variant.name} takes a batch of 1 only")
    return entry


def example_inputs(variant: Variant, seed: int = 0) -> Arrays:
    """Valid inputs, in the order of the model's own."""
    return entry_of(variant).inputs(variant, np.random.default_rng(seed))


def label(variant: Variant) -> str:
    """A name that two variants share only if they are the same file."""
    parts = [variant.name]
    if variant.symbolic:
        parts.append("symbolic")
    else:
        parts.append(f"b{variant.batch}")
        if entry_of(variant).has_tokens:
            parts.append(f"t{variant.tokens}")
    if variant.small:
        parts.append("small")
    if variant.exporter != "torchscript":
        parts.append(variant.exporter)
    if not variant.folded:
        parts.append("unfolded")
    return "-".join(parts)
