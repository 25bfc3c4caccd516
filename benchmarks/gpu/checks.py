"""The list of checks, and how much each is worth."""

import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from . import attention, behaviour, offload, operators, quantized, relay, routines, sharing, state
from .operators import Case, check_case
from .setting import FLOATS, Checks, Setting

# These run before all else: one of each schedule, feature and library, in its most used precision.
FIRST = """
    linear_square/float16 linear_odd/float32 linear_odd/tf32 linear_odd/medium linear_one_row/float16
    linear_deep/float16 mlp/tf32 conv_3x3/float16 conv_odd/float32 conv_stem/tf32 depthwise_7x7/float16
    softmax/float32 layer_norm/float16 reductions/float32 transposes/float32 elementwise/float16
    attention/float16 attention_odd/float32 attention_causal/tf32 attention_one_query/float16
    state_decoder/float16 sort_odd/float32 sort_long_row/float32 scan_long_row/float32
    int8_matmul/float32 int8_conv_odd/float32 weights_int4/float32 weights_int8_odd/float32
    offload_cublas_epilogues/float16 offload_cudnn_convolutions/float16 symbolic_shapes/float16
    streams/float32 device_tensors/float32 index_faults/float32 torch_compile/float32
    record_stream/float32 beside_a_capture/float32 captured/float32
""".split()  # noqa: SIM905
# These take minutes, and run after the timings.
_LAST = ("relay_", "offload_tensorrt")

# What the checks whose names start so need besides PyTorch.
_PACKAGES = {
    "offload_tensorrt": ["onnx", "tensorrt"],
    "relay_batch": ["onnx", "onnxruntime"],
    "relay_convnext": ["torchvision"],
    "relay_pass_pairs": ["onnx", "onnxruntime"],
    "relay_tril": ["onnx"],
}
_OF_PRODUCTS = [*FLOATS, "tf32", "medium"]


def _of_cases(cases: Mapping[str, Case], precisions: Sequence[str]) -> Checks:
    return {name: (partial(check_case, case), precisions) for name, case in cases.items()}


_ON_ANY_GPU: Checks = {
    **_of_cases(operators.CONTRACTIONS, _OF_PRODUCTS),
    **_of_cases(attention.CASES, ["float32", "tf32", "float16", "bfloat16"]),
    **attention.CHECKS,
    **state.CHECKS,
    **_of_cases(routines.IN_EVERY_FLOAT, FLOATS),
    **_of_cases(routines.OTHERS, ["float32"]),
    **routines.CHECKS,
    **quantized.CHECKS,
    **_of_cases(operators.FLOATING, FLOATS),
    **_of_cases(operators.OTHERS, ["float32"]),
    **{each.__name__: (each, [*_OF_PRODUCTS, "high"]) for each in behaviour.AT_EVERY_PRECISION},
    **{each.__name__: (each, ["float32"]) for each in behaviour.ON_ANY_GPU + relay.CHECKS},
}
_ON_DEVICE_TENSORS: Checks = {
    each.__name__: (each, ["float32"]) for each in behaviour.ON_CUDA + sharing.CHECKS
}
_ALL = {**_ON_ANY_GPU, **_ON_DEVICE_TENSORS, **offload.CHECKS}


@dataclass(frozen=True)
class Check:
    kind: str
    setting: Setting

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.setting.precision}"

    @property
    def is_last(self) -> bool:
        return self.kind.startswith(_LAST)

    def obstacle(self) -> str:
        """Why it cannot run here, if it cannot."""
        if self.kind in _ON_DEVICE_TENSORS and self.setting.device != "cuda":
            return "PyTorch is on the CPU"
        needed = (name for start, names in _PACKAGES.items() if self.kind.startswith(start) for name in names)
        return next((f"{name} is not installed" for name in needed if not importlib.util.find_spec(name)), "")

    def run(self) -> float | None:
        """Raises if something is wrong. It may return the error that it has found."""
        torch.manual_seed(0)
        return _ALL[self.kind][0](self.setting)


def select(setting: Setting, pattern: str, precisions: Sequence[str] | None) -> list[Check]:
    """Every kind comes once before any comes in a second precision."""

    def ranked() -> Iterator[tuple[int, Check]]:
        for kind, (_, wanted) in (_ALL if setting.is_cuda else _ON_ANY_GPU).items():
            for rank, precision in enumerate(wanted):
                check = Check(kind, setting.at(precision))
                if re.search(pattern, check.name) and precision in (precisions or wanted):
                    yield -1 if check.name in FIRST else rank, check

    return [check for _, check in sorted(ranked(), key=lambda pair: pair[0])]
