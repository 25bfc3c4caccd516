"""Some exporters list weights as inputs too, which then have defaults. Only constants can be rounded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .. import _compiler
from .._graph.types import is_float
from .._module import Module
from .layers import KINDS, is_large_table
from .samples import Sample

# For each value that follows from nothing but constants and defaults, the names of those defaults.
_Sources = dict[_compiler.Value, set[str]]


def fix_default_weights(module: Module, samples: Sequence[Sample]) -> tuple[Module, list[Sample]]:
    """Makes constants of the defaults that serve a layer as weights. One that a sample changes is data."""
    unchanged = {
        name
        for name, default in module.defaults.items()
        if all(np.array_equal(sample.inputs[name], default) for sample in samples)
    }
    if not unchanged:
        return module, list(samples)
    main = _compiler.resolve_functions(module._graph).main()
    sources = {value: {value.name} for value in main.parameters if value.name in unchanged}
    fixed = set(_weights_in(main, sources))
    return _with_constants(module, fixed) if fixed else module, [
        Sample(label, {name: array for name, array in inputs.items() if name not in fixed})
        for label, inputs in samples
    ]


def _weights_in(block: _compiler.Block, sources: _Sources) -> Iterator[str]:
    for node in block.nodes:
        for inner in node.blocks:
            yield from _weights_in(inner, sources)
        names = {name for value in node.inputs for name in sources.get(value, ())}
        is_known = [value.is_constant or value in sources for value in node.inputs]
        if all(is_known) and not node.blocks:
            sources.update(dict.fromkeys(node.outputs, names))
        elif _has_weights(node, is_known):
            yield from names


def _has_weights(node: _compiler.Node, is_known: Sequence[bool]) -> bool:
    kind = KINDS.get(node.operator)
    if kind is None or not is_float(node.outputs[0].dtype):
        return False
    if kind == "lookup":
        return is_known[0] and is_large_table(node.inputs[0].shape)
    return is_known[0] != is_known[1] if kind == "matmul" else is_known[1] and not is_known[0]


def _with_constants(module: Module, names: set[str]) -> Module:
    graph, builder = module._graph, _compiler.Builder()
    defaults, inputs = graph.defaults(), graph.main().parameters
    arguments = [_compiler.constant(x.name, defaults.pop(x.name)) if x.name in names else x for x in inputs]
    results, functions = builder.include(graph, arguments, {name: name for name in graph.functions()})
    main = builder.finish_block([x for x in inputs if x.name not in names], results)
    bound = _compiler.assemble_module(main, graph.output_names(), functions).attach(
        metadata=graph.metadata(),
        defaults=defaults,
        state=graph.state(),
        ranks=graph.ranks(),
        seed=graph.seed(),
    )
    return Module(bound, module._sources)
