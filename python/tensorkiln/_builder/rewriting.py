"""Replacing what a pattern matches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _compiler
from .._graph.step import step
from .._graph.tuples import flatten, to_values, types_of
from .._graph.value import Value
from .._module import Module
from .._support.errors import InputError, ModelError
from .builder import Builder, builder_for_rewrite
from .matching import Match, Pattern, check_arguments


def rewrite(module: Module, pattern: Pattern, replace: Callable[[Builder, Match], Any]) -> Module:
    """A new module, in which `replace(builder, match)` stands for each value that the pattern matches.

    It must have that value's type, or be None to keep the value. Nodes are visited once, in order, in nested
    blocks and functions too, and each sees the replacements before it. What is left unused is removed.
    """
    check_arguments(module, pattern)
    if not callable(replace):
        raise InputError(f"the replacement must come from a function, not {replace!r}")

    def rule(scratch: _compiler.Builder, node: _compiler.Node) -> list[_compiler.Value]:
        builder = builder_for_rewrite(scratch)
        graph = builder._graph
        graph.given_origin = node.origin
        try:
            outputs = [graph.root.wrap(raw) for raw in node.outputs]
            results = [_replacement(builder, pattern, replace, output) for output in outputs]
            is_kept = all(new is old for new, old in zip(results, outputs, strict=True))
            return [] if is_kept else [result._raw for result in results]
        finally:
            graph.root.is_open = False

    return Module(module._graph.rewrite(rule), module._sources)


def _replacement(
    builder: Builder, pattern: Pattern, replace: Callable[[Builder, Match], Any], old: Value
) -> Value:
    for match in pattern._matches(old):
        returned = replace(builder, match)
        if returned is None:
            continue
        with step(builder._graph, "rewrite", (replace,)) as scratch:
            new: Value = to_values(returned, types_of(old))
            try:
                scratch.require_type(flatten(new)[0], old._raw)
            except ModelError:
                raise ModelError(f'replaces {old} of node "{builder._graph.origin()}" by {new}') from None
        return new
    return old
