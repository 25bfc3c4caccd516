"""The calls behind `tensorkiln.passes` and `partition`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._module import Module, graph_of
from .._support.errors import InputError

if TYPE_CHECKING:
    from .._graph.nodes import Node


def partition(module: Module, name: str, /, **options: bool | int | float | str) -> Module:
    """Gives an external back end the nodes that it claims, as global functions that `compile` leaves to it.

    `name` is "blas", "cublas", "cudnn", "onnxruntime", "tensorrt", or that of a back end of your own.
    """
    from .. import _compiler

    if not isinstance(name, str):
        raise InputError(f'the name of a back end is a string such as "blas", not {name!r}')
    texts = {}
    for option, value in options.items():
        if not isinstance(value, str | numbers.Real):
            raise InputError(f'the option "{option}" must be a bool, a number or a string, not {value!r}')
        texts[option] = str(value).lower() if isinstance(value, bool) else str(value)
    return Module(_compiler.partition(graph_of("partition", module), name, texts), module._sources)


def run_pass(name: str, module: Module, /, **options: object) -> Module:
    from .. import _compiler

    return Module(_compiler.run_pass(graph_of(name, module), name, options), module._sources)


def annotate_by_function(module: Module, backend: str, claims: Callable[[Node], object]) -> Module:
    from .. import _compiler
    from .._graph.nodes import Listing

    if not isinstance(backend, str):
        raise InputError(f"backend of annotate_target must be a string, not {backend!r}")
    graph = graph_of("annotate_target", module)
    annotated = _compiler.annotate_target(graph, backend, lambda raw: bool(claims(Listing().add(raw))))
    return Module(annotated, module._sources)
