"""The conversions of ATen operators. Importing a module registers its own."""

from . import (
    attention,
    control,
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    pooling,
    reduction,
    sampling,
    spectra,
)

__all__ = [
    "attention",
    "control",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "pooling",
    "reduction",
    "sampling",
    "spectra",
]
