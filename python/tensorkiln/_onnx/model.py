"""A whole module as an ONNX model, and the model as files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from .. import _compiler, _runtime
from .._support.arrays import Array, convert_outputs
from .._support.errors import ArtifactError, ModelError, warn
from .._support.files import bytes_of, offsets_of, replacing, temporary_beside, write_weights
from .attachments import as_utf8, fresh_seed, with_rank, without_shape, write_metadata
from .blocks import Exporter, declare, export_operator
from .graph import IR_VERSION, SMALL_BYTES, Inexpressible, Shared, Tensor, element_type
from .scope import Scope, Size

# Protocol Buffers stop at 2 GiB. The rest is room for the tags around the weights.
MOST_INLINE_BYTES = 2**31 - 2**24


@dataclass
class Exported:
    """A model whose first initializers have no data yet, and the weights that belong there."""

    model: onnx.ModelProto
    weights: list[Array]

    @property
    def fits_one_message(self) -> bool:
        return int(self.model.ByteSize()) + sum(weight.nbytes for weight in self.weights) <= MOST_INLINE_BYTES

    def inline(self) -> onnx.ModelProto:
        if not self.fits_one_message:
            raise ModelError("an ONNX model of 2 GB or more needs external data\n  hint: give to_onnx a path")
        for tensor, weight in zip(self.model.graph.initializer, self.weights, strict=False):
            tensor.raw_data = bytes(bytes_of(weight))
        return self.model

    def pointing_to(self, location: str) -> onnx.ModelProto:
        """The model for a file of that name, as `write_weights` writes it."""
        for tensor, weight, offset in zip(
            self.model.graph.initializer, self.weights, offsets_of(self.weights), strict=False
        ):
            tensor.data_location = onnx.TensorProto.EXTERNAL
            del tensor.external_data[:]
            for key, value in ("location", location), ("offset", offset), ("length", weight.nbytes):
                tensor.external_data.add(key=key, value=str(value))
        return self.model

    def needs_data_file(self, external_data: bool) -> bool:
        return bool(self.weights) and (external_data or not self.fits_one_message)

    def save(self, path: str, external_data: bool) -> onnx.ModelProto:
        if os.path.isdir(path):
            raise ArtifactError(f'cannot write "{path}": it is a folder')
        try:
            if not self.needs_data_file(external_data):
                with replacing(path) as file:
                    file.write(self.inline().SerializeToString())
            elif os.path.isfile(path) and os.path.isfile(f"{path}.data"):
                self._replace_both(path)
            else:
                self._write_both(path, f"{path}.data")
        except (OSError, ValueError) as error:
            raise ArtifactError(f'cannot write "{path}": {getattr(error, "strerror", error)}') from None
        return self.model

    def _write_both(self, path: str, data_path: str) -> None:
        with replacing(path) as file:
            file.write(self.pointing_to(os.path.basename(data_path)).SerializeToString())
            with replacing(data_path) as data:
                write_weights(data, self.weights)

    def _replace_both(self, path: str) -> None:
        """Two files cannot be replaced at once, and the old graph must never meet the new weights. So the
        model first moves to weights under another name, and then back."""
        interim, old = temporary_beside(path), os.stat(path)
        try:
            self._write_both(path, interim)
        except BaseException:
            if os.path.samestat(os.stat(path), old):
                with contextlib.suppress(OSError):
                    os.unlink(interim)
            raise
        self._write_both(path, f"{path}.data")
        os.unlink(interim)


def export(original: _compiler.Module) -> Exported:
    module = _compiler.resolve_functions(_compiler.run_pass(original, "drop_gradient_marks", {}))
    main = module.main()
    wanted = [*(value.name for value in main.parameters), *module.output_names()]
    scope = Scope(Shared(taken=set(wanted)), [])
    ports = _Names(scope.shared)
    symbols = [size for value in main.parameters for size in value.shape if not isinstance(size, int)]
    size_names = _name_sizes(symbols)
    inputs, defaults, ranks = [], module.defaults(), module.ranks()
    for value in main.parameters:
        if value.name and value.name == module.seed():
            scope.define(value, fresh_seed(scope))
            continue
        port = Tensor(ports.take(value.name), value.dtype)
        scope.define(value, port, symbols)
        inputs.append(declare(port, value.shape, size_names))
        if value.name in defaults:
            (scope.shared.constants[port.name],) = convert_outputs([defaults[value.name]])

    exporter = Exporter(module)
    results = exporter.block(scope, main)
    exporter.check()
    outputs, named = [], dict(zip(module.output_names(), results, strict=True))
    for name, value, result in zip(module.output_names(), main.results, results, strict=True):
        if name in ranks.values():
            continue
        if name in ranks:
            result = with_rank(scope, result, value.shape, named[ranks[name]])
        if result.name != name:
            scope.op("Identity", result)
            result = Tensor(ports.take(name), result.dtype)
            scope.nodes[-1].output[0] = result.name
        outputs.append(without_shape(result) if name in ranks else declare(result, value.shape, size_names))
    exported = _assemble(scope, inputs, outputs)
    write_metadata(exported.model, module.metadata())
    return exported


def kernels_of(node: _compiler.Node) -> set[tuple[str, str]] | None:
    """The ONNX operators that a node would become, each with its dtype. None if it cannot be exported."""
    scope = Scope(Shared(), [])
    sizes = [size for value in (*node.inputs, *node.outputs) for size in value.shape]
    sizes += [size for held in node.attributes.values() if isinstance(held, list) for size in held]
    scope.known.update(
        {symbol: Tensor("size", "int64") for size in sizes for symbol in _compiler.symbols_in(size)}
    )
    scope.values.update({value: Tensor("input", value.dtype) for value in node.inputs})
    try:
        export_operator(scope, node)
    except Inexpressible:
        return None
    return scope.shared.kernels


class _Names:
    """Inputs and outputs share one set of names in ONNX, and each is UTF-8 and not empty."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._used = {""}

    def take(self, name: str) -> str:
        chosen = as_utf8(name)
        if chosen != name or name in self._used:
            chosen = self._shared.new_name(chosen)
            warn(f"{name!r} is called {chosen!r} in the ONNX model, which cannot have that name there")
        self._used.add(chosen)
        return chosen


def _name_sizes(symbols: Iterable[Size]) -> dict[Size, str]:
    """Different symbols may share a name, which in ONNX would make them equal."""
    names: dict[Size, str] = {}
    for symbol in dict.fromkeys(symbols):
        name = as_utf8(repr(symbol))
        while name in names.values():
            name += "_"
        names[symbol] = name
    return names


def _assemble(
    scope: Scope, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
) -> Exported:
    nodes, used = _needed(scope.nodes, {port.name for port in (*inputs, *outputs)})
    constants = {name: array for name, array in scope.shared.constants.items() if name in used}
    weights = {name: array for name, array in constants.items() if array.nbytes > SMALL_BYTES}
    initializers = [
        onnx.TensorProto(name=name, data_type=element_type(array.dtype.name), dims=array.shape)
        for name, array in weights.items()
    ]
    initializers += [
        numpy_helper.from_array(array, name) for name, array in constants.items() if name not in weights
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, initializers),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*entry) for entry in scope.shared.opsets.items()],
        producer_name="tensorkiln",
        producer_version=_runtime.version,
    )
    return Exported(model, list(weights.values()))


def _needed(nodes: Iterable[onnx.NodeProto], used: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the names in `used` depend on. It gains the names that they read."""
    kept = []
    for node in reversed(list(nodes)):
        if used.isdisjoint(node.output):
            continue
        kept.append(node)
        used.update(node.input)
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            used.update(port.name for port in graph.output)
            inner = _needed(graph.node, used)[0]
            del graph.node[:]
            graph.node.extend(inner)
    return kept[::-1], used
