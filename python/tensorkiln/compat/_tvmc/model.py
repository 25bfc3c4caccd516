"""What `tvmc` passes from step to step."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import TVMError
from .._files import saving, tempdir
from .._runtime.library import load_module
from .._runtime.timing import BenchmarkResult

File = str | os.PathLike[str]


class TVMCException(TVMError):
    pass


def npz_path(path: File) -> str:
    """Like NumPy, it adds ".npz" to a name without it."""
    return os.fspath(path).removesuffix(".npz") + ".npz"


def refuse_to_overwrite(path: File, read: Iterable[File | None]) -> None:
    for source in read:
        if source and os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise TVMCException(
                f"will not write {os.fspath(path)}: it is {os.fspath(source)}, which is an input"
            )


class TVMCModel:
    def __init__(self, mod: Any, params: Mapping[str, Any] | None = None) -> None:
        # The files that it was read from.
        self.sources: list[str] = []
        self.mod = mod
        self.params = dict(params or {})
        self._folder = tempdir()

    def get_temp_path(self, file_name: str) -> str:
        return self._folder.relpath(file_name)

    def default_tuning_records_path(self) -> str:
        return self.get_temp_path("tuning_records")

    def default_package_path(self) -> str:
        return self.get_temp_path("model_package.tar")

    def summary(self, file: Any = None) -> None:
        print(self.mod, file=file)


class TVMCPackage:
    """`model` owns the folder that the package may be in, and is kept so that it stays."""

    def __init__(self, package_path: str | os.PathLike[str], model: TVMCModel | None = None) -> None:
        self.package_path = os.fspath(package_path)
        self._model = model
        if not os.path.isfile(package_path):
            raise TVMCException(f"File {self.package_path} does not exist.")

    def load(self) -> Any:
        return load_module(self.package_path)


class TVMCResult:
    def __init__(self, outputs: dict[str, Any], times: BenchmarkResult | None) -> None:
        self.outputs = outputs
        self.times = times

    def format_times(self) -> str:
        return str(self.times or "")

    def get_output(self, name: str) -> Any:
        return self.outputs[name]

    def save(self, output_path: str | os.PathLike[str]) -> None:
        with saving(npz_path(output_path)) as file:
            np.savez(file, **self.outputs)

    def __str__(self) -> str:
        return f"{self.format_times()}\nOutput Names:\n {list(self.outputs)}"
