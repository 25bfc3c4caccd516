"""The operators that a `Builder` puts into a graph, under the names that they have in the text form.

Operands broadcast as in NumPy and must have one dtype. A number takes the dtype of the other operands, and a
NumPy array is a constant. Where a size is expected, it may be an integer, a `Symbolic`, the name of a
dimension, or a `Value` of one integer, which is read when the model runs.
"""

from . import _declared, _elementwise, _indexing, _layers, _movement, _products, _sorting, _vision

# These have the functions that are more than one operator, or that spell its arguments differently.
_WRITTEN = {
    name: function
    for module in (_elementwise, _indexing, _layers, _movement, _products, _sorting, _vision)
    for name, function in vars(module).items()
    if getattr(getattr(function, "__wrapped__", None), "__module__", None) == module.__name__
}

__all__ = sorted(_declared.FUNCTIONS | _WRITTEN)
globals().update(_declared.FUNCTIONS | _WRITTEN)
