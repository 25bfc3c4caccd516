"""NVIDIA's own packages, as far as they go without a card.

TensorRT for RTX has TensorRT's parser, builder and calls, and it builds engines with no GPU. The libraries of
TensorRT 10 and 11 need one, so only their bindings are loaded.
"""

import contextlib
import functools
import importlib
import logging
import subprocess
import sys
from pathlib import Path

from benchmarks.zoo.cache import cached

RTX = "1.7.1.116"
VERSIONS = ["10.16.1.11", "11.4.0.106"]
# What the bindings take from the libraries.
_ENTRY_POINTS = """
    createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL getPluginRegistry
    createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
    getNvOnnxParserVersion initLibNvInferPlugins
"""


def _install(folder, *requirements):
    options = "--quiet", "--no-deps", "--only-binary=:all:", "--no-cache-dir", "--target", folder
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *requirements], check=True)


def _place(name):
    return Path("tensorrt", f"{name}-{sys.implementation.cache_tag}")


def bindings_folder(version):
    """It has the package `tensorrt_bindings`, and empty libraries for it to load."""

    def make(folder):
        _install(folder, f"tensorrt-cu13-bindings=={version}")
        source = "".join(f"void* {name}(void) {{ return 0; }}\n" for name in _ENTRY_POINTS.split())
        for name in "nvinfer", "nvinfer_plugin", "nvonnxparser":
            library = folder / "tensorrt_bindings" / f"lib{name}.so.{version.partition('.')[0]}"
            subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)

    return cached(_place(version), make)


@functools.cache
def import_rtx():
    packages = [f"tensorrt-rtx-cu13-{part}=={RTX}" for part in ("libs", "bindings")]
    sys.path.append(str(cached(_place(f"rtx-{RTX}"), lambda folder: _install(folder, *packages))))
    return importlib.import_module("tensorrt_rtx_bindings")


@contextlib.contextmanager
def refusing_doubtful_profiles():
    """TensorRT only warns of a least or greatest shape that does not fit the network."""
    logger, handler, said = logging.getLogger("tensorkiln"), logging.Handler(), []
    handler.emit, level = lambda record: said.append(record.getMessage()), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True
    assert not [line for line in said if "not self-consistent" in line]
