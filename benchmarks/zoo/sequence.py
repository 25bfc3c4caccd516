"""Transformers and recurrent networks. The full-size transformers have their published weights."""

from typing import Any

import torch
import transformers
from torch import nn

from .catalog import SMALL_FRAMES, SMALL_HEADS, SMALL_IMAGE, SMALL_LAYERS, SMALL_VOCABULARY, SMALL_WIDTH
from .export import Network
from .variant import Variant

_SMALL = {"num_hidden_layers": SMALL_LAYERS, "num_attention_heads": SMALL_HEADS, "hidden_size": SMALL_WIDTH}


def _load(kind: Any, repository: str, variant: Variant, **small_options: int) -> nn.Module:
    if variant.small:
        return kind(kind.config_class(**small_options))
    return kind.from_pretrained(repository)


def bert(variant: Variant) -> Network:
    sizes = {**_SMALL, "intermediate_size": 4 * SMALL_WIDTH, "vocab_size": SMALL_VOCABULARY}
    net = _load(transformers.BertModel, "google-bert/bert-base-uncased", variant, **sizes)

    def encode(net: nn.Module, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> object:
        result = net(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return result.last_hidden_state, result.pooler_output

    return Network(net, encode, ("hidden", "pooled"), pretrained=not variant.small)


def vit(variant: Variant) -> Network:
    sizes = {**_SMALL, "intermediate_size": 4 * SMALL_WIDTH, "image_size": SMALL_IMAGE, "num_labels": 100}
    net = _load(transformers.ViTForImageClassification, "google/vit-base-patch16-224", variant, **sizes)
    return Network(net, lambda net, images: net(images).logits, pretrained=not variant.small)


def _gpt2(variant: Variant) -> nn.Module:
    sizes = {**_SMALL, "vocab_size": SMALL_VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    return _load(transformers.GPT2LMHeadModel, "openai-community/gpt2", variant, **sizes)


def gpt2(variant: Variant) -> Network:
    def predict(net: nn.Module, ids: torch.Tensor) -> object:
        # Without a mask the model looks for packed sequences, which TorchScript cannot export.
        return net(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits

    return Network(_gpt2(variant), predict, ("logits",), pretrained=not variant.small)


def gpt2_cached(variant: Variant) -> Network:
    """Each `present_*` output is the next step's `past_*` input."""
    net = _gpt2(variant)
    layers = range(net.config.n_layer)

    def step(net: nn.Module, ids: torch.Tensor, *past: torch.Tensor) -> object:
        cache = transformers.DynamicCache(config=net.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            # `update` would concatenate with a rank-1 empty tensor, which is not valid ONNX.
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        mask = torch.ones(ids.shape[0], past[0].shape[2] + ids.shape[1], dtype=torch.int64)
        logits = net(ids, past_key_values=cache, attention_mask=mask, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    presents = [f"present_{part}_{layer}" for layer in layers for part in ("key", "value")]
    return Network(net, step, ("logits", *presents), pretrained=not variant.small)


def whisper_encoder(variant: Variant) -> Network:
    sizes = {
        "d_model": SMALL_WIDTH,
        "encoder_layers": SMALL_LAYERS,
        "encoder_attention_heads": SMALL_HEADS,
        "encoder_ffn_dim": 4 * SMALL_WIDTH,
        "decoder_layers": 0,
        "max_source_positions": SMALL_FRAMES // 2,
    }
    net = _load(transformers.WhisperModel, "openai/whisper-tiny", variant, **sizes).encoder
    return Network(net, lambda net, mel: net(mel).last_hidden_state, pretrained=not variant.small)


def lstm(variant: Variant) -> Network:
    """A two-layer bidirectional tagger."""
    vocabulary, width = (SMALL_VOCABULARY, SMALL_WIDTH) if variant.small else (30000, 512)
    layers = {
        "embed": nn.Embedding(vocabulary, width),
        "lstm": nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True),
        "head": nn.Linear(2 * width, 20),
    }

    def tag(net: nn.Module, ids: torch.Tensor) -> object:
        states, (last, _) = net.lstm(net.embed(ids) * width**0.5)
        return net.head(states), last

    return Network(nn.ModuleDict(layers), tag, ("tags", "state"))
