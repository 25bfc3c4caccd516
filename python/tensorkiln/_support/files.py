"""Files that Python writes itself: the external data of ONNX models, and caches."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .arrays import Array

_WEIGHT_ALIGNMENT = 64
_MAX_CACHE_BYTES = 10 * 2**30


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, once all of it is on the disk.

    A link is followed.
    """
    destination = os.path.realpath(path)
    if os.path.lexists(destination) and not os.path.isfile(destination):
        raise OSError(errno.EINVAL, "it is not a regular file")
    temporary = temporary_beside(destination)
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(destination, temporary)
            yield file
            file.flush()
            _flush(file.fileno())
        os.replace(temporary, destination)
        _flush_folder(os.path.dirname(destination))
    finally:
        with contextlib.suppress(OSError, ValueError):
            os.unlink(temporary)


def temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".kiln-{secrets.token_hex(8)}")


def _flush(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # This file system has no such thing.
            raise


def _flush_folder(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:
        return  # One may be allowed to write to a folder and not to open it.
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def bytes_of(weight: Array) -> memoryview:
    return np.ascontiguousarray(weight).reshape(-1).view(np.uint8).data


def offsets_of(weights: Sequence[Array]) -> Iterator[int]:
    offset = 0
    for weight in weights:
        yield offset
        offset += weight.nbytes + -weight.nbytes % _WEIGHT_ALIGNMENT


def write_weights(file: BinaryIO, weights: Sequence[Array]) -> None:
    for weight, offset in zip(weights, offsets_of(weights), strict=True):
        file.seek(offset)
        file.write(bytes_of(weight))


def cache_folder(name: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("KILN_CACHE_DIR") or Path(home, "tensorkiln"), name)


def drop_least_recent(folder: Path, pattern: str) -> None:
    files = sorted(((path.stat(), path) for path in folder.glob(pattern)), key=lambda pair: -pair[0].st_mtime)
    total = 0
    for position, (status, path) in enumerate(files):
        total += status.st_size
        if total > _MAX_CACHE_BYTES and position > 0:
            path.unlink(missing_ok=True)
