"""Writes the quantised graph, in the QDQ form: float operators between `dequantize` and `quantize`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .. import _compiler, ops, passes
from .._builder.builder import Builder, builder_for_rewrite
from .._graph import constants
from .._graph.value import Value
from .._module import Module
from .._support.arrays import Array
from .encodings import STEPS, Encoding
from .layers import Layer
from .plan import Plan, Recipe
from .statistics import data_of, swap_last_axes

# Given the layers that a change depends on, the changed value and the float one, it gives what to use.
_Choice = Callable[[Builder, Sequence[Layer], Value, Value], Value]


def quantized(plan: Plan, layers: Collection[Layer]) -> Module:
    writer = _Writer(plan, set(layers), lambda _builder, _owners, new, _old: new)
    return passes.eliminate_common_subexpr(writer.rewrite(plan.survey.module._graph))


def switchable(plan: Plan, layers: Sequence[Layer]) -> tuple[Module, str]:
    """A module that computes the layers both ways, and the name of its added input: a bool for each layer."""
    graph = plan.survey.module._graph
    main = graph.main()
    name = "quantised" + "_" * max((len(parameter.name) for parameter in main.parameters), default=0)
    switches = _compiler.parameter(name, "bool", [len(layers)])
    places = {layer: place for place, layer in enumerate(layers)}

    def choose(builder: Builder, owners: Sequence[Layer], new: Value, old: Value) -> Value:
        flags = builder._graph.root.wrap(switches)
        return ops.select(functools.reduce(ops.and_, (flags[places[layer]] for layer in owners)), new, old)

    extended = _compiler.with_ports(graph, [*main.parameters, switches], main.results)
    return _Writer(plan, set(layers), choose).rewrite(extended), name


class _Writer:
    def __init__(self, plan: Plan, layers: set[Layer], choose: _Choice) -> None:
        self._plan = plan
        self._layers = {layer.position: layer for layer in layers}
        self._shared = {key: each for key, each in plan.shared.items() if layers.issuperset(each.owners)}
        self._choose = choose
        self._positions = itertools.count()
        self._bytes: dict[int, _compiler.Value] = {}

    def rewrite(self, graph: _compiler.Module) -> Module:
        return Module(graph.rewrite(self._rule), self._plan.survey.module._sources)

    def _rule(self, scratch: _compiler.Builder, node: _compiler.Node) -> list[_compiler.Value]:
        position = next(self._positions)
        layer = self._layers.get(position)
        sharings = [self._shared.get((node.operator, value)) for value in self._plan.survey.inputs[position]]
        if layer is None and not any(sharings):
            return []
        builder = builder_for_rewrite(scratch)
        builder._graph.given_origin = node.origin or (layer.name if layer else node.operator)
        wrap = builder._graph.root.wrap
        inputs, old = list(map(wrap, node.inputs)), wrap(node.outputs[0])
        if layer is not None:
            new = self._layer(builder, layer, inputs, node.attributes)
            new = new if new.shape == old.shape else ops.reshape(new, old.shape)
            return [self._choose(builder, [layer], new.astype(old.dtype), old)._raw]
        for i, sharing in enumerate(sharings):
            if sharing is not None:
                rounded = _through_bytes(inputs[i], sharing.encoding)
                inputs[i] = self._choose(builder, sharing.owners, rounded, inputs[i])
        return [builder.apply(node.operator, *inputs, **node.attributes)._raw]

    def _layer(
        self, builder: Builder, layer: Layer, inputs: list[Value], attributes: dict[str, Any]
    ) -> Value:
        recipe = self._plan.recipes[layer]
        if id(recipe) not in self._bytes:
            self._bytes[id(recipe)] = constants.from_array(recipe.weights.bytes)
        stored = builder._graph.root.wrap(self._bytes[id(recipe)])
        if recipe.encoding is None:
            scales = ops.gather(builder.constant(recipe.weights.scales), inputs[1])
            return ops.gather(stored, inputs[1]).astype("float32") * scales
        weights = ops.dequantize(stored, recipe.weights.scales)
        x = data_of(layer, inputs[layer.is_mirrored])
        if layer.kind == "conv":
            return _convolve(
                builder, x, weights, _bias(builder, recipe, inputs[2:]), recipe.encoding, attributes
            )
        rounded, steps = _encode(x, recipe.encoding, x.ndim - 1)
        product = rounded @ weights if steps is None else rounded @ weights * steps
        if recipe.weights.correction is not None:
            product = product + recipe.weights.correction
        return swap_last_axes(product) if layer.is_mirrored else product


def _bias(builder: Builder, recipe: Recipe, given: Sequence[Value]) -> Value | None:
    correction = recipe.weights.correction
    if not given:
        return None if correction is None else builder.constant(correction)
    if correction is None:
        return given[0].astype("float32")
    known = given[0].constant
    if known is None:
        return given[0].astype("float32") + correction
    return builder.constant(known.astype(np.float32) + correction)


def _convolve(
    builder: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    encoding: Encoding,
    attributes: dict[str, Any],
) -> Value:
    rounded, steps = _encode(x, encoding, 1)
    inner = [] if bias is None or steps is not None else [bias]
    result: Value = builder.apply("conv", rounded, weights, *inner, **attributes)
    if steps is None:
        return result
    return result * steps if bias is None else result * steps + ops.reshape(bias, [-1, *[1] * (x.ndim - 2)])


def _through_bytes(x: Value, encoding: Encoding) -> Value:
    step = encoding.step or 1.0
    x = _without_clips(x, -encoding.zero * step, (STEPS - encoding.zero) * step, step / 4)
    return ops.dequantize(ops.quantize(x, step, encoding.zero, "uint8"), step, encoding.zero)


def _without_clips(x: Value, lowest: float, highest: float, slack: float) -> Value:
    """Saturation does their work. Other runtimes look for a `quantize` right after the product."""
    while (node := x.producer) is not None and node.operator in ("relu", "max", "min"):
        bound = np.zeros(()) if node.operator == "relu" else node.inputs[1].constant
        if bound is None or bound.ndim > 0:
            break
        if not (bound >= highest - slack if node.operator == "min" else bound <= lowest + slack):
            break
        x = node.inputs[0]
    return x


def _encode(x: Value, encoding: Encoding, channel: int) -> tuple[Value, Value | None]:
    """The data as its bytes stand for it, and the dynamic steps that the product must be multiplied by."""
    column = -1, *[1] * (x.ndim - 1 - channel)
    steps = None if encoding.step is not None else _dynamic_steps(x, encoding, channel, column)
    if encoding.shift is not None:
        x = x - encoding.shift.reshape(column)
    if encoding.factors is not None:
        x = x * encoding.factors.reshape(column)
    return _through_bytes(x if steps is None else x * (1 / steps), encoding), steps


def _dynamic_steps(x: Value, encoding: Encoding, channel: int, column: tuple[int, ...]) -> Value:
    """The least step for each row or image with which nothing saturates."""
    shape = [*x.shape[:channel], *[1] * (x.ndim - channel)]
    if channel == x.ndim - 1 and (parts := _before_merging(x)) is not None:
        x, column = parts, tuple(size for size in parts.shape[channel:] if isinstance(size, int))
    # This is not the formula that is encoded, or the compiler would store its value to share it.
    room = STEPS - encoding.zero
    gain: Array = np.array(1 / room, np.float32) if encoding.factors is None else encoding.factors / room
    upwards = x * (gain.reshape(column) if gain.ndim else gain)
    if encoding.shift is not None:
        upwards = upwards - (encoding.shift * gain).reshape(column)
    needed = ops.prelu(upwards, -room / encoding.zero)
    largest = ops.reduce_max(needed, list(range(channel, x.ndim)))
    return ops.reshape(ops.max(largest, float(np.finfo(np.float32).tiny)), shape)


def _before_merging(x: Value) -> Value | None:
    """What x's last axis was merged from, as attention's heads are. That is much quicker to reduce."""
    node = x.producer
    if node is None or node.operator != "reshape":
        return None
    source, kept = node.inputs[0], x.ndim - 1
    parts = source.shape[kept:]
    is_fixed = len(parts) > 1 and all(isinstance(size, int) for size in parts)
    return (
        source
        if is_fixed and source.shape[:kept] == x.shape[:-1] and math.prod(parts) == x.shape[-1]
        else None
    )
