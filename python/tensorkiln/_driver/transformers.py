"""The door to the importer for `transformers`, which is optional and slow to load."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .._module import Module
from .._support.errors import DeviceError
from .passes import run_pass

if TYPE_CHECKING:
    from .. import _compiler


def from_transformers(model: object, *, tokenizer: object = None) -> Module:
    """Imports a decoder or an encoder-decoder: by its name on the hub, from a folder, or as it is loaded.

    The module works in float32, and has the keys and values of the tokens so far as its state. Its metadata
    holds what `generate` needs. That includes the `tokenizer`, by default the one that lies with the model.
    """
    try:
        import torch  # noqa: F401
        import transformers  # noqa: F401
    except ImportError as error:
        raise DeviceError(
            f'this needs transformers: pip install "tensorkiln[transformers]" ({error})'
        ) from None
    from .._transformers import assembly, loading

    own = loading.load_model(model)
    limit = loading.settle_limit(own)
    metadata = loading.describe(own, tokenizer, limit)
    return run_pass("dead_code_elimination", assembly.assemble(own, limit)).replace(metadata=metadata)


def import_named(name: bytes) -> _compiler.Module:
    """For the command, where the name may be that of a file, mistyped."""
    text = os.fsdecode(name)
    try:
        return from_transformers(text)._graph
    except DeviceError as error:
        if os.path.exists(text):
            raise
        raise DeviceError(f'"{text}" is no file here. To look for it on the hub, {error}') from None
