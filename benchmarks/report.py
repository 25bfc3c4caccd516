"""Markdown tables, and the description of the machine that goes with them."""

import os
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

ENGINE_TITLES = {
    "tensorkiln": "TensorKiln",
    "high": "TensorKiln high",
    "medium": "TensorKiln medium",
    "symbolic": "symbolic build",
    "from_torch": "from PyTorch",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "openvino_default": "OpenVINO as it ships",
    "backend": "our back end",
    "frozen_backend": "our back end, frozen",
    "default_inductor": "Inductor",
    "inductor": "Inductor, frozen",
}
PEERS = ("onnxruntime", "openvino", "openvino_default", "inductor")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left and the others right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [header, rule, *rows]))


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    cpu = info.get("model name", platform.machine())
    if "cpu family" in info:
        cpu += f" (family {info['cpu family']}, model {info['model']})"
    flags = info.get("flags", "").split()
    vectors = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in flags]
    hardware = ", ".join([cpu, *vectors[:1], f"{len(os.sched_getaffinity(0))} logical CPUs"])
    return (
        f"{hardware}; ONNX Runtime {metadata.version('onnxruntime')}, OpenVINO {metadata.version('openvino')}"
    )
