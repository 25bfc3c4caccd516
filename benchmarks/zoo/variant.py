"""What identifies a model file and its example inputs."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

EXPORTERS = ("torchscript", "dynamo")


@dataclass(frozen=True)
class Variant:
    name: str
    batch: int = 1
    tokens: int = 128
    """The sequence length, for the models that have one."""
    symbolic: bool = False
    """The file names its batch and sequence dimensions; `batch` and `tokens` size the inputs only."""
    small: bool = False
    """A narrow, shallow configuration with random weights, for the models that have one."""
    exporter: str = "torchscript"
    folded: bool = True
    """False keeps the exporter from folding constants and batch normalisation."""
