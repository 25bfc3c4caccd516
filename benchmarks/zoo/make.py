"""Chooses how each model's file comes about."""

import contextlib
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from . import sequence, vision
from .catalog import example_inputs
from .export import Network, export, prepare
from .variant import Arrays, Variant

# Every other name is one of torchvision's classifiers.
_BUILDERS: dict[str, Callable[[Variant], Network]] = {
    "resnet18": lambda _: vision.pretrained_resnet(18),
    "resnet50_pretrained": lambda _: vision.pretrained_resnet(50),
    "resnet_qdq": vision.resnet_to_quantise,
    "resnet50_qdq": lambda _: vision.classifier(Variant("resnet50")),
    "mobilenet_v2_qdq": lambda _: vision.classifier(Variant("mobilenet_v2")),
    "bert_base_dynamic": sequence.bert,
    "faster_rcnn": vision.faster_rcnn,
    "bert_base": sequence.bert,
    "vit_b_16": sequence.vit,
    "gpt2": sequence.gpt2,
    "gpt2_cached": sequence.gpt2_cached,
    "whisper_encoder": sequence.whisper_encoder,
    "lstm": sequence.lstm,
}


def network_of(variant: Variant) -> Network:
    return prepare(_BUILDERS.get(variant.name, vision.classifier), variant)


def make(variant: Variant, path: Path) -> None:
    if variant.name == "minilm":
        _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", path)
        return
    # The exporters warn about every traced shape, and standard output belongs to our caller.
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore")
        export(network_of(variant), variant, path)
        if variant.name.endswith("_qdq"):
            _quantise(variant, path)
        elif variant.name.endswith("_dynamic"):
            _quantise_dynamically(path)


def _download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def _quantise(variant: Variant, path: Path) -> None:
    from onnxruntime import quantization

    samples = (example_inputs(variant, seed) for seed in range(1, 5))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Arrays | None:
            return next(samples, None)

    original = path.rename(path.with_name("float.onnx"))
    # All but one are for timing, and on x86 ONNX Runtime is much faster with unsigned activations.
    types = quantization.QuantType
    quantization.quantize_static(
        original,
        path,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=types.QInt8 if variant.name == "resnet_qdq" else types.QUInt8,
    )


def _quantise_dynamically(path: Path) -> None:
    """What ONNX Runtime recommends for transformers."""
    from onnxruntime import quantization

    original = path.rename(path.with_name("float.onnx"))
    quantization.quantize_dynamic(original, path, per_channel=True)
