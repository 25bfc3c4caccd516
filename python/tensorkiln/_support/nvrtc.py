"""NVRTC as a Python package, which PyTorch depends on."""

import functools
import os
import sys
from pathlib import Path

_LIBRARIES = ("nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")


def find_packaged() -> list[Path]:
    paths = (Path(folder, library).absolute() for folder in sys.path if folder for library in _LIBRARIES)
    return list(filter(os.path.isfile, paths))


@functools.cache
def offer_packaged() -> None:
    """Names them to the compiler, which tries them after the others. The command inherits that."""
    if paths := find_packaged():
        os.environ["KILN_PACKAGED_NVRTC"] = "\n".join(map(str, paths))
