"""`tvm.contrib.utils` and `tvm.contrib.download`."""

from __future__ import annotations

import os
import shutil
import tempfile
import urllib.request
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO

from .._support.files import replacing
from ._errors import TVMError

_TIMEOUT_SECONDS = 60


class TempDirectory:
    """It is removed with its last reference."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = os.fspath(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def tempdir(custom_path: str | None = None, keep_for_debug: bool | None = None) -> TempDirectory:
    return TempDirectory(custom_path, keep_for_debug)


@contextmanager
def saving(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    try:
        with replacing(Path(path)) as file:
            yield file
    except OSError as error:
        raise TVMError(f"cannot write {os.fspath(path)}: {error}") from error


def download(
    url: str,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    size_compare: bool = False,
    retries: int = 3,
) -> None:
    if os.path.isfile(path) and not overwrite and not size_compare:
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with saving(path) as file:
        for remaining in reversed(range(max(retries, 1))):
            try:
                return _fetch(url, file)
            except (OSError, HTTPException) as error:
                if remaining == 0:
                    raise TVMError(f"cannot download {url}: {error}") from error


def _fetch(url: str, file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        shutil.copyfileobj(response, file)
        expected = response.headers.get("Content-Length", "")
        if expected.isdecimal() and file.tell() != int(expected):
            raise OSError(f"it ended after {file.tell()} of {expected} bytes")


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """Keeps the file where TVM does: under $TEST_DATA_ROOT_PATH, by default ~/.tvm_test_data."""
    root = os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data"
    path = Path(root, *([module] if isinstance(module, str) else module or []), relpath)
    download(url, path, overwrite)
    return str(path)
