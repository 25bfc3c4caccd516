"""NVRTC as a Python package, which PyTorch depends on."""

import functools
import os
import sys
from pathlib import Path

_LIBRARIES = ("nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")


def find_packaged() -> Path | None:
    paths = (Path(folder, library).absolute() for folder in sys.path if folder for library in _LIBRARIES)
    return next(filter(os.path.isfile, paths), None)


@functools.cache
def offer_packaged() -> None:
    """Names it to the compiler, which opens it if there is no other. The command inherits that."""
    if path := find_packaged():
        os.environ["KILN_PACKAGED_NVRTC"] = str(path)
