"""Models in and out: ONNX, PyTorch, and files of any kind."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from .._module import Module, graph_of
from .._support.arguments import Path, encode_path, integer
from .._support.errors import InputError, ModelError, warn
from .._support.sources import Sources
from . import pytorch

if TYPE_CHECKING:
    import onnx


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Source = Path | bytes | bytearray | memoryview | _ModelProto
Shapes = Mapping[str, Sequence[int | str]]


def from_onnx(model: Source, *, shapes: Shapes | None = None, keep_unknown: bool = False) -> Module:
    """Imports an ONNX model from a path, its bytes or an `onnx.ModelProto`.

    `shapes` replaces the shapes of inputs. Each dimension is a size, or a name for one that varies between
    runs. Constants that are rewritten to follow a changed batch size are reported to the logger "tensorkiln".

    The weights are copied, so the module does not depend on the files afterwards.

    With `keep_unknown`, a node whose operator is not supported stays as `opaque`, for the back end
    "onnxruntime" to run.
    """
    from .. import _compiler

    checked = _check_shapes({} if shapes is None else shapes)
    is_path = isinstance(model, str | os.PathLike)
    source = encode_path(model) if isinstance(model, str | os.PathLike) else _serialize(model)
    keep = None
    if keep_unknown:
        from .._onnx.unknown import UnknownNodes

        keep = UnknownNodes(os.fsdecode(source) if is_path else source, shapes_changed=bool(checked))
    graph, notes, files = (_compiler.import_file if is_path else _compiler.import_bytes)(
        source, checked, keep
    )
    for note in notes:
        warn(note)
    return Module(graph, Sources(files))


def to_onnx(module: Module, path: Path | None = None, *, external_data: bool = False) -> onnx.ModelProto:
    """Exports a module as an ONNX model of opset 20, and writes that to `path` if there is one.

    Weights go to a second file, with ".data" after its name, if `external_data` is set or they come to 2 GB.
    The result then only points to them. One `ModelError` lists whatever cannot be exported.
    It may replace the ONNX model that the module was read from, but no other of its files.
    """
    from .._onnx.model import export

    graph = graph_of("to_onnx", module)
    if path is not None:
        encoded, exported = encode_path(path), export(graph)
        module._sources.refuse_to_replace(encoded, unless="onnx")
        if exported.needs_data_file(external_data):
            is_in_place = module._sources.kind_at(encoded) == "onnx"
            module._sources.refuse_to_replace(encoded + b".data", unless="data" if is_in_place else None)
        return exported.save(os.fsdecode(encoded), external_data)
    if external_data:
        raise InputError("external_data needs a path")
    return export(graph).inline()


def from_torch(
    model: object,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    dynamic_shapes: object = None,
    weights_as_inputs: bool = False,
) -> Module:
    """Imports an `nn.Module` or a TorchScript module with example inputs, or an `ExportedProgram`.

    `args`, `kwargs` and `dynamic_shapes` are as for `torch.export.export`. The module holds a copy of the
    model's weights. With `weights_as_inputs`, the entries of the model's `state_dict` that it uses follow its
    inputs instead, under their names there.
    """
    return Module(pytorch.import_model(model, args, kwargs, dynamic_shapes, bool(weights_as_inputs)))


def as_module(model: Module | Source, shapes: Shapes | None) -> Module:
    if isinstance(model, str | os.PathLike) and pytorch.is_pytorch_file(model):
        graph = pytorch.import_file(model, _check_shapes({} if shapes is None else shapes))
        return Module(graph, Sources([(encode_path(model), "pytorch")]))
    if not isinstance(model, Module):
        return from_onnx(model, shapes=shapes)
    if shapes is not None:
        raise InputError("a Module already has its shapes; give `shapes` to from_onnx")
    return model


def _serialize(model: object) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise InputError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        return bytes(model.SerializeToString())
    except Exception as error:
        hint = "save a model of 2 GB or more with external data, and give its path"
        raise ModelError(f"cannot serialize the model: {error}\n  hint: {hint}") from error


def _check_shapes(shapes: object) -> dict[str, list[int | str]]:
    if not isinstance(shapes, Mapping):
        raise InputError(f'shapes must be a dictionary such as {{"input": (1, 3, 224, 224)}}, not {shapes!r}')
    return {name: _check_shape(name, shape) for name, shape in shapes.items()}


def _check_shape(name: str, shape: object) -> list[int | str]:
    if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
        raise InputError(f'the shape of "{name}" must be a sequence of sizes and names, not {shape!r}')
    what = f'a dimension of "{name}" that is not a name'
    return [size if isinstance(size, str) and size else integer(size, what, 0, 2**63 - 1) for size in shape]
