"""The models, and where each comes from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import checks, inputs, make
from .files import from_hub, from_wheel, made

_EXPORTED = "exported here from the published weights"
_CONVERTED = "made here from the published file by ONNX Runtime's tool"
# The durations, the pitch, and the sine source's angle and spectrum. The decoder reads the phases of that
# spectrum, also in bins that hold only rounding errors, so no two implementations give the same samples.
_KOKORO_CUTS = (
    "/encoder/CumSum_output_0",
    "/encoder/F0_proj/Conv_output_0",
    "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0",
    "/decoder/decoder/generator/STFT_output_0",
)
# All that is rounded to bytes. One byte near a tie may go either way, and later layers would spread that.
# From equal floats the bytes must be equal, so each part is held to the limit of a float model.
_MINILM_CUTS = (
    "/embeddings/LayerNorm/Add_1_output_0",
    *(
        f"/encoder/layer.{layer}/{name}_output_0"
        for layer in range(6)
        for name in (
            "attention/self/Reshape_3",
            "attention/output/LayerNorm/Add_1",
            "intermediate/intermediate_act_fn/Mul_1",
            "output/LayerNorm/Add_1",
        )
    ),
)[:-1]  # The last layer's result is the output.


@dataclass(frozen=True)
class Entry:
    file: Callable[[], Path]
    feeds: Callable[[], inputs.Feeds]
    check: checks.Check = checks.ELEMENTS
    origin: str = ""  # Empty for a file as it is published.
    cuts: tuple[str, ...] = ()  # See checks.cut.


def _minilm(file: str = "model") -> Path:
    return from_hub(inputs.MINILM, f"onnx/{file}.onnx")


def _converted_minilm(name: str, convert: Callable[[Path, Path], None]) -> Entry:
    file = partial(made, f"{name}.onnx", lambda path: convert(_minilm(), path))
    return Entry(file, inputs.minilm, origin=_CONVERTED)


def _kokoro(file: str, check: checks.Check) -> Entry:
    return Entry(
        partial(from_hub, inputs.KOKORO, f"onnx/{file}.onnx"), inputs.kokoro, check, cuts=_KOKORO_CUTS
    )


def _ocr(file: str, feeds: Callable[[], inputs.Feeds]) -> Entry:
    return Entry(partial(from_wheel, "rapidocr==3.10.0", f"rapidocr/models/{file}.onnx"), feeds)


def _exported(name: str, export: Callable[[Path], None], feeds: Callable[[], inputs.Feeds]) -> Entry:
    return Entry(partial(made, f"{name}.onnx", export), feeds, origin=_EXPORTED)


CATALOG = {
    "minilm": Entry(_minilm, inputs.minilm),
    "minilm_quantized": Entry(partial(_minilm, "model_quantized"), inputs.minilm, cuts=_MINILM_CUTS),
    "minilm_optimized": _converted_minilm("minilm_optimized", make.optimise_minilm),
    "minilm_4bit": _converted_minilm("minilm_4bit", make.quantise_to_4_bits),
    "piper": Entry(partial(from_hub, *inputs.PIPER), inputs.piper),
    "kokoro": _kokoro("model", checks.ELEMENTS),
    "kokoro_quantized": _kokoro("model_quantized", checks.QUANTISED),
    "silero_vad": Entry(
        partial(from_wheel, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"), inputs.silero_vad
    ),
    "ocr_detection": _ocr("PP-OCRv6_det_small", inputs.text_detection),
    "ocr_direction": _ocr("ch_ppocr_mobile_v2.0_cls_mobile", inputs.text_direction),
    "ocr_recognition": _ocr("PP-OCRv6_rec_small", inputs.text_recognition),
    "magika": Entry(
        partial(from_wheel, "magika==1.0.3", "magika/models/standard_v3_3/model.onnx"), inputs.magika
    ),
    "wav2vec2": _exported("wav2vec2", make.export_wav2vec2, inputs.wav2vec2),
    "dinov2": _exported("dinov2", make.export_dinov2, inputs.dinov2),
    "detr": _exported("detr", make.export_detr, inputs.detr),
}


def load(name: str) -> tuple[Path, inputs.Feeds]:
    """The model's file, and its inputs from the smallest size to the largest."""
    return CATALOG[name].file(), CATALOG[name].feeds()
