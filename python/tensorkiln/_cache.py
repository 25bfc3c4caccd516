"""Keeps artifacts on disk, each under a hash of all that it was made from."""

import contextlib
import functools
import hashlib
import os
import platform
from pathlib import Path

from . import _compiler, _runtime
from ._plan import Plan
from ._support.errors import ArtifactError, warn
from ._support.files import cache_folder, drop_least_recent
from ._support.nvrtc import offer_packaged

_OPT_LEVEL = 3
# What /proc/cpuinfo says of a CPU's kind, on x86 and on Arm.
_CPU_FACTS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def path_for(folder: str, module: _compiler.Module, target: str, precision: str) -> Path:
    """The module's text holds a hash of each weight, but only the start of long metadata."""
    made_from = _compilers(target), _machine(), target, precision, module.text(), module.metadata()
    return cache_folder(folder) / f"{hashlib.sha256(ascii(made_from).encode()).hexdigest()}.so"


def load_or_compile(path: Path, module: _compiler.Module, target: str, precision: str) -> _runtime.Artifact:
    """Processes may race here: each writes a whole file, and a damaged one is replaced."""
    with contextlib.suppress(ArtifactError, OSError):
        artifact = _runtime.Artifact.open(os.fsencode(path))
        with contextlib.suppress(OSError):  # The cache may be read-only.
            os.utime(path)
        return artifact
    artifact = module.compile(target, _OPT_LEVEL, precision, Plan(), None, warn)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        artifact.save(os.fsencode(path))
        with contextlib.suppress(FileNotFoundError):  # Another process is dropping them too.
            drop_least_recent(path.parent, "*.so")
    except (ArtifactError, OSError) as error:
        warn(f"cannot keep the compiled graph in the cache: {error}")
    return artifact


def _compilers(target: str) -> str:
    if not target.startswith("cuda"):
        return _compiler.build_id()
    offer_packaged()
    return _compiler.build_id() + _compiler.nvrtc_id(target)


@functools.cache
def _machine() -> list[str]:
    """A home folder may be shared between machines."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return [platform.machine(), platform.node()]
    return [platform.machine(), *sorted({x for x in lines if x.partition(":")[0].strip() in _CPU_FACTS})]
