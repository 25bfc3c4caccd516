"""Real models as ONNX files, made or downloaded on first use and kept in a cache.

The cache is $KILN_MODEL_CACHE, by default ~/.cache/tensorkiln/models.
"""

from .cache import fetch
from .catalog import CATALOG, CNNS, OTHER_CNNS, TRANSFORMERS, example_inputs
from .variant import Arrays, Variant

__all__ = ["CATALOG", "CNNS", "OTHER_CNNS", "TRANSFORMERS", "Arrays", "Variant", "example_inputs", "fetch"]
