"""Finds the sizes of 0 and 1 at which an exported program parts from its model.

torch.export reasons as if no dynamic size were 0 or 1, so it follows `if len(x) == 1` one way and records no
condition. Most models are right at those sizes all the same, and users need a batch of 1. So we run both.
"""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

_TOLERANCE = 1e-4


@dataclass
class Example:
    """What a program was exported from."""

    model: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def sizes_that_differ(program: torch.export.ExportedProgram, example: Example) -> list[tuple[Any, int]]:
    """Pairs of one of PyTorch's symbols, and a value for which the program is wrong."""
    pairs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    stand_ins = [node.meta.get("val") for spec, node in pairs if spec.kind == InputKind.USER_INPUT]
    numbers = [size for x in stand_ins for size in getattr(x, "shape", [x]) if isinstance(size, torch.SymInt)]
    hints = {n.node.expr: n.node.hint for n in numbers if n.node.expr.is_Symbol}
    leaves, structure = pytree.tree_flatten((example.args, example.kwargs))

    def differs(values: dict[Any, int]) -> bool:
        def inputs() -> Any:
            return structure.unflatten(
                [_shrunk(*pair, values) for pair in zip(leaves, stand_ins, strict=True)]
            )

        try:
            args, kwargs = inputs()
            expected = example.model(*args, **kwargs)
            actual = program.graph_module(*program._graph_module_flat_inputs(*inputs()))
            return not _agree(pytree.tree_leaves(actual), pytree.tree_leaves(expected))
        except Exception:  # Then there is no right answer to compare with.
            return False

    with torch.no_grad(), _attributes_kept(example.model), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [(symbol, size) for symbol in hints for size in (0, 1) if differs({**hints, symbol: size})]


def _shrunk(leaf: Any, stand_in: Any, values: dict[Any, int]) -> Any:
    def evaluate(size: Any) -> int:
        return int(size.node.expr.subs(values)) if isinstance(size, torch.SymInt) else size

    if not isinstance(leaf, torch.Tensor):
        return evaluate(stand_in) if isinstance(stand_in, torch.SymInt) else leaf
    for axis, size in enumerate(stand_in.shape):
        leaf = leaf.narrow(axis, 0, evaluate(size))
    if not leaf.is_floating_point():
        return leaf.clone()
    # Examples are often all zeros, on which different formulas agree.
    return leaf + torch.rand(leaf.shape, generator=torch.Generator().manual_seed(0)).to(leaf)


def _agree(actual: list[Any], expected: list[Any]) -> bool:
    actual, expected = ([torch.as_tensor(x) for x in side if x is not None] for side in (actual, expected))
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return False
    return all(
        torch.allclose(ours, theirs, 0, _limit_for(theirs), equal_nan=True)
        for ours, theirs in zip(actual, expected, strict=True)
    )


def _limit_for(reference: torch.Tensor) -> float:
    if not reference.is_floating_point() or reference.numel() == 0:
        return 0
    largest = reference.nan_to_num(0, 0, 0).abs().max().item()
    return float(max(_TOLERANCE, 8 * torch.finfo(reference.dtype).eps) * largest)


@contextlib.contextmanager
def _attributes_kept(model: torch.nn.Module) -> Iterator[None]:
    """As under torch.export, what a run assigns to the model's attributes does not last."""
    before = [(vars(module), dict(vars(module))) for module in model.modules()]
    try:
        yield
    finally:
        for attributes, contents in before:
            attributes.clear()
            attributes.update(contents)
