"""Says why torch.export has failed, and which way is still open."""

import traceback

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from ..._support.errors import ModelError
from ..errors import COMPILE_HINT
from .conditions import is_of_pytorch
from .example import Example

_FOR_BRANCHES = (
    "  hint: for an artifact, write a branch as torch.cond and a loop as torch.while_loop, "
    "or state what always holds with torch._check"
)
_FOR_SHAPES = "  hint: torch.export.Dim.AUTO leaves a size open as far as the model allows"
_FOR_CACHES = (
    "  hint: pass use_cache=False, or import the model with tensorkiln.from_transformers to generate text"
)
_FOR_SCRIPTS = (
    '  hint: torch.compile(model, backend="tensorkiln") runs the nn.Module that the script was made from'
)


def explain(error: Exception, example: Example, is_script: bool) -> ModelError:
    if not is_script and (own := _eager_failure(example)):
        problem = f"{type(own).__name__}: {own}"
        return ModelError(f"PyTorch cannot export the model, which fails on the example inputs: {problem}")
    problem, hints = f"{type(error).__name__}: {str(error).strip()}", []
    if isinstance(error, GuardOnDataDependentSymNode):
        problem, hints = "its Python code depends on the values in a tensor", [_FOR_BRANCHES]
    elif "Constraints violated" in problem:
        hints = [_FOR_SHAPES]
    elif "transformers.cache_utils" in problem and "in output" in problem:
        problem, hints = "it returns a cache object of transformers", [_FOR_CACHES]
    elif "`dynamic_shapes`" in problem:
        return ModelError(f"PyTorch cannot export the model: {problem}")
    notes = getattr(error, "__notes__", [])[:1] if is_script else _place_of(error)
    route = _FOR_SCRIPTS if is_script else COMPILE_HINT
    return ModelError("\n".join([f"PyTorch cannot export the model: {problem}", *notes, route, *hints]))


def _eager_failure(example: Example) -> Exception | None:
    try:
        with example.trial(example.model.buffers()):
            args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (example.args, example.kwargs))
            example.model(*args, **kwargs)
    except Exception as error:
        return error
    return None


def _place_of(error: Exception) -> list[str]:
    """The innermost line of the model's own."""
    ours = __file__.rpartition("_torch")[0]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_of_pytorch(frame.filename) and not frame.filename.startswith((ours, "<"))
    ]
    return [f"  at {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames[-1:]]
