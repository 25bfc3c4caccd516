"""The doors to the PyTorch importer. PyTorch is optional and slow to load, so it is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._support.arguments import Path, encode_path
from .._support.errors import DeviceError

if TYPE_CHECKING:
    from .. import _compiler

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_pytorch_file(path: Path) -> bool:
    return os.fsdecode(path).lower().endswith((".pt2", ".pt"))


def import_model(
    model: object, args: object, kwargs: object, dynamic_shapes: object, weights_as_inputs: bool
) -> _compiler.Module:
    _check_installed()
    from .._torch.export import capture

    return capture.import_model(model, args, kwargs, dynamic_shapes, weights_as_inputs)


def import_file(path: Path, shapes: Mapping[str, Sequence[int | str]]) -> _compiler.Module:
    from .. import _compiler

    _compiler.check_pytorch_file(encode_path(path))
    _check_installed()
    from .._torch.export import files

    return files.import_file(os.fsdecode(path), shapes)


def register_torch_conversion(operator: object) -> Callable[[_Function], _Function]:
    """A decorator for a function that computes `operator`, such as `torch.ops.mine.swish`, with other
    PyTorch operators. Models that are imported afterwards use the function in the operator's place."""
    _check_installed()
    from .._torch import decompositions

    return decompositions.register_for_user(operator)


def _check_installed() -> None:
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise DeviceError(f'this needs PyTorch: pip install "tensorkiln[torch]" ({error})') from None
