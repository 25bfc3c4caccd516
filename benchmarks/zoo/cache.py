"""Keeps each model file once it is made."""

import os
import tempfile
from pathlib import Path

from .catalog import entry_of, label
from .variant import Variant

# Raise this when a change to the package alters the files that it makes.
_REVISION = "v1"


def fetch(variant: Variant) -> Path:
    """The path of the variant's ONNX file, which is made first if the cache lacks it."""
    entry_of(variant)
    root = Path(os.environ.get("KILN_MODEL_CACHE") or Path.home() / ".cache/tensorkiln/models")
    path = root.absolute() / _REVISION / f"{label(variant)}.onnx"
    if not path.exists():
        from .make import make  # Importing PyTorch takes seconds.

        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            make(variant, draft)
            draft.replace(path)
    return path
