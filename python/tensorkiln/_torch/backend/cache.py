"""Keeps the artifacts of torch.compile on disk, each under a hash of all that it was made from."""

import contextlib
import hashlib
import logging
import os
import platform
from pathlib import Path

import torch

from ... import _compiler, _runtime
from ..._plan import Plan
from ..._support.errors import ArtifactError, warn
from ..._support.files import cache_folder, drop_least_recent

_OPT_LEVEL = 3


class Models:
    """Equal regions of a graph, such as its layers, share a model and so its working memory."""

    def __init__(self) -> None:
        self._loaded: dict[Path, _runtime.Model] = {}

    def compile_or_load(
        self, module: _compiler.Module, device: torch.device, precision: str
    ) -> _runtime.Model:
        target = _target_for(device)
        path = cache_folder("torch") / f"{_key(module, target, precision)}.so"
        if path not in self._loaded:
            artifact = _artifact_at(path, module, target, precision)
            self._loaded[path] = _runtime.Model(artifact, torch.get_num_threads(), device.index or 0)
        return self._loaded[path]


def _artifact_at(path: Path, module: _compiler.Module, target: str, precision: str) -> _runtime.Artifact:
    with contextlib.suppress(ArtifactError, OSError):
        artifact = _runtime.Artifact.open(os.fsencode(path))
        os.utime(path)
        return artifact
    artifact = module.compile(target, _OPT_LEVEL, precision, Plan(), None, warn)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        artifact.save(os.fsencode(path))
        drop_least_recent(path.parent, "*.so")
    except (ArtifactError, OSError) as error:
        logging.getLogger("tensorkiln").warning("cannot keep the compiled graph in the cache: %s", error)
    return artifact


def _target_for(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    major, minor = torch.cuda.get_device_capability(device)
    return f"cuda:sm_{major}{minor}"


def _key(module: _compiler.Module, target: str, precision: str) -> str:
    """The module's text holds a hash of each weight."""
    machine = platform.machine(), sorted(torch.cpu.get_capabilities().items()), target, precision
    return hashlib.sha256(ascii((_compiler.build_id(), machine, module.text())).encode()).hexdigest()
