"""The back end of `torch.compile(model, backend="tensorkiln")`.

AOTAutograd makes pure graphs of ATen operators, one forwards and one backwards, whose arguments include the
parameters and buffers. `partition` cuts such a graph into `region`s that we compile, and leaves the rest to
PyTorch. A `launcher` runs a region on tensors, and `freezing` compiles the weights into it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ..._support.errors import InputError
from .cache import Models
from .copies import any_share_memory, make_copies_explicit
from .freezing import FrozenLauncher
from .gradients import FOR_TRACING
from .interpolation import keeping_interpolation
from .launcher import Launcher
from .partition import partition


def compile_graph(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, object] | None = None,
    mode: Any = None,
) -> Any:
    options = dict(options or {})
    freezing = bool(options.pop("freezing", False))
    if options or mode not in (None, "default"):
        raise InputError('the tensorkiln back end takes no mode, and no option but "freezing"')
    make_copies_explicit(graph)
    lower = aot_autograd(
        fw_compiler=_compile,
        # Weights that take gradients are about to change, so only these graphs freeze them.
        inference_compiler=partial(_compile, freezing=freezing),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=FOR_TRACING,
        keep_inference_input_mutations=True,
    )
    # PyTorch replays a result's views on the wrong base if arguments overlap. Its strides are right.
    replays_views = not any_share_memory(examples)
    with (
        torch._functorch.config.patch(view_replay_for_aliased_outputs=replays_views),
        keeping_interpolation(),
    ):
        return lower(graph, examples)


def _compile(
    graph: torch.fx.GraphModule, _examples: Sequence[Any], freezing: bool = False
) -> Callable[[list[Any]], Any]:
    weights = _unchanged_weights(graph) if freezing else set()
    models = Models()
    with unset_fake_temporarily():  # The graph's literals are real tensors.
        outer, regions = partition(graph)
        launchers = [
            FrozenLauncher(region, weights)
            if weights.intersection(region.arguments)
            else Launcher(region, models)
            for region in regions
        ]
    run: Any = partial(outer.forward, launchers)
    run._boxed_call = True
    return run  # type: ignore[no-any-return]


def _unchanged_weights(graph: torch.fx.GraphModule) -> set[torch.fx.Node]:
    metadata = TracingContext.get().fw_metadata
    arguments = graph.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
    written = {node.args[0] for node in graph.graph.nodes if node.target is torch.ops.aten.copy_.default}
    return {
        arguments[position]
        for position in metadata.static_input_indices
        if all(
            isinstance(size, int) for size in getattr(arguments[position].meta.get("val"), "shape", [None])
        )
    } - written
