"""The files that a model was read from, which saving it must not destroy."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from .errors import ArtifactError

Kind = Literal["text", "onnx", "data", "pytorch", "records"]
_Identity = tuple[int, ...]


def _identity_of(path: bytes) -> _Identity | None:
    """Links to a file share it. The size and the time tell it from a later file that got the same inode."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Source(NamedTuple):
    path: bytes
    kind: Kind


class Sources:
    def __init__(self, files: Iterable[tuple[bytes, Kind]] = ()) -> None:
        identified = ((_identity_of(path), Source(path, kind)) for path, kind in files)
        self._files = {identity: source for identity, source in identified if identity is not None}

    def __or__(self, other: Sources) -> Sources:
        both = Sources()
        both._files = self._files | other._files
        return both

    def kind_at(self, path: bytes) -> Kind | None:
        source = self._find(path)
        return None if source is None else source.kind

    def refuse_to_replace(self, path: bytes, unless: Kind | None = None) -> None:
        source = self._find(path)
        if source is not None and source.kind != unless:
            raise ArtifactError(
                f'cannot write "{os.fsdecode(path)}": it would replace "{os.fsdecode(source.path)}", '
                "which the model was made from"
            )

    def _find(self, path: bytes) -> Source | None:
        identity = _identity_of(path)
        return None if identity is None else self._files.get(identity)


NO_SOURCES = Sources()
