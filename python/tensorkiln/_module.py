"""What needs the compiler. Its extension module holds LLVM, so it is imported only on first use."""

from __future__ import annotations

import logging
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Protocol

from . import _nvrtc, _pytorch, _runtime
from ._arguments import Path, device_number, encode_path, integer, precision_name
from ._arrays import Array, convert_inputs, convert_outputs
from ._errors import InputError, ModelError
from ._model import Model
from ._plan import PassReport, make_plan
from ._sources import NO_SOURCES, Sources

if TYPE_CHECKING:
    import onnx

    from . import _compiler
    from ._graph.nodes import Block, Node


class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Source = Path | bytes | bytearray | memoryview | _ModelProto
Shapes = Mapping[str, Sequence[int | str]]


class Module:
    """A model as an immutable, typed graph, imported, parsed or built. `str` gives its text form."""

    __module__ = "tensorkiln"

    def __init__(self, _graph: _compiler.Module, _sources: Sources = NO_SOURCES, /) -> None:
        from . import _compiler

        if not isinstance(_graph, _compiler.Module):
            raise InputError("a Module comes from tensorkiln.from_onnx, from_torch, parse or Builder.finish")
        self._graph = _graph
        self._sources = _sources

    def __str__(self) -> str:
        return self._graph.full_text()

    def __repr__(self) -> str:
        """The text form without the data of large constants."""
        return self._graph.text()

    @cached_property
    def main(self) -> Block:
        """The graph, read-only. Its parameters are the inputs, and its results the outputs."""
        from ._graph.nodes import Block, Listing

        return Block(self._graph.main(), Listing())

    @cached_property
    def functions(self) -> Mapping[str, Block]:
        """The bodies of the global functions, by name."""
        from ._graph.nodes import Block, Listing

        bodies = self._graph.functions().items()
        return MappingProxyType({name: Block(body, Listing(), marks) for name, (body, marks) in bodies})

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self._graph.output_names())

    def walk(self) -> Iterator[Node]:
        """Every node of `main` and then of each function, those in nested blocks included."""
        for block in (self.main, *self.functions.values()):
            yield from block.walk()

    def __eq__(self, other: object) -> bool:
        """Structural equality. It ignores origins, and the names of sizes and of values other than inputs."""
        return self._graph.equals(other._graph) if isinstance(other, Module) else NotImplemented

    def __hash__(self) -> int:
        return self._graph.hash()

    def __reduce__(self) -> tuple[Callable[[str], Module], tuple[str]]:
        return parse, (str(self),)

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def save(self, path: Path) -> None:
        """Writes the text form atomically. `parse`, `compile` and the `kiln` command read it.

        Of the files that the module was read from, it replaces only one that is in the text form too.
        """
        encoded = encode_path(path)
        self._sources.refuse_to_replace(encoded, unless="text")
        self._graph.save(encoded)


def parse(text: str | bytes | os.PathLike[str]) -> Module:
    """Reads the text form, as `str(module)` gives it, from a string, from bytes or from a `pathlib.Path`.

    A fault in it is a `ModelError` that gives the line and the column.
    """
    from . import _compiler

    if isinstance(text, os.PathLike):
        path = encode_path(text)
        return Module(_compiler.parse_file(path), Sources([(path, "text")]))
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise InputError(f"parse takes a string, bytes or a pathlib.Path, not {type(text).__name__}")
    encoded = text.encode(errors="surrogatepass") if isinstance(text, str) else bytes(text)
    return Module(_compiler.parse_text(encoded))


def from_onnx(model: Source, *, shapes: Shapes | None = None, keep_unknown: bool = False) -> Module:
    """Imports an ONNX model from a path, its bytes or an `onnx.ModelProto`.

    `shapes` replaces the shapes of inputs. Each dimension is a size, or a name for one that varies between
    runs. Constants that are rewritten to follow a changed batch size are reported to the logger "tensorkiln".

    The weights are copied, so the module does not depend on the files afterwards.

    With `keep_unknown`, a node whose operator is not supported stays as `opaque`, for the back end
    "onnxruntime" to run.
    """
    from . import _compiler

    checked = _check_shapes({} if shapes is None else shapes)
    is_path = isinstance(model, str | os.PathLike)
    source = encode_path(model) if isinstance(model, str | os.PathLike) else _serialize(model)
    keep = None
    if keep_unknown:
        from ._onnx.unknown import UnknownNodes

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
    from ._onnx.model import export

    graph = _graph_of("to_onnx", module)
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

    `args`, `kwargs` and `dynamic_shapes` are as for `torch.export.export`. The module shares the memory of
    the model's weights, so leave them unchanged until it is compiled. With `weights_as_inputs`, the
    entries of the model's `state_dict` that it uses follow its inputs instead, under their names there.
    """
    return Module(_pytorch.import_model(model, args, kwargs, dynamic_shapes, bool(weights_as_inputs)))


def compile(
    model: Module | Source,
    *,
    target: str = "cpu",
    device: int = 0,
    opt_level: int = 3,
    precision: str = "highest",
    shapes: Shapes | None = None,
    records: Path | None = None,
    passes: Iterable[str | Callable[[Module], Module]] = (),
    disabled_passes: Iterable[str | Callable[[Module], Module]] = (),
    instrument: Callable[[PassReport], object] | None = None,
) -> Model:
    """Compiles a module, anything that `from_onnx` takes, or a text, .pt2 or .pt file, with its `shapes`.

    `target` is "cpu" for this machine, or "cpu:x86-64-v3", "cpu:aarch64" or "cpu:<LLVM CPU name>"; "cuda"
    for this machine's GPU, or one such as "cuda:sm_90"; or "opencl". `device` chooses among the GPUs.
    `opt_level` runs from 0, which keeps the graph as imported, to 4. `records` is a file from `tune`.
    With `precision` "high" or "medium", products need only be as accurate as TensorFloat-32 or bfloat16.

    `passes` switches passes on: a name runs at its usual place if it has one, and other names and functions
    run first. `disabled_passes` switches them off. `instrument` is called after each with a `PassReport`.
    """
    level = integer(opt_level, "opt_level", 0, 4)
    number = device_number(device)
    target = _for_device(check_target(target), number)
    plan = make_plan(passes, disabled_passes, instrument)
    module = as_module(model, shapes)
    records_path = None if records is None else encode_path(records)
    artifact = module._graph.compile(target, level, precision_name(precision), plan, records_path, warn)
    used = NO_SOURCES if records_path is None else Sources([(records_path, "records")])
    return Model(artifact, 0, number, module._sources | used)


def interpret(module: Module, inputs: Mapping[str, object]) -> list[Array]:
    """Runs a module on the reference evaluator, which is slow and generates no code. See `Model.run`."""
    if not isinstance(module, Module):
        raise InputError(f"interpret takes a Module, from tensorkiln.from_onnx, not {type(module).__name__}")
    return convert_outputs(module._graph.evaluate(convert_inputs(inputs, module._graph.input_dtypes())))


def partition(module: Module, name: str, /, **options: bool | int | float | str) -> Module:
    """Gives an external back end the nodes that it claims, as global functions that `compile` leaves to it.

    `name` is "blas", "cublas", "cudnn", "onnxruntime", "tensorrt", or that of a back end of your own.
    """
    from . import _compiler

    if not isinstance(name, str):
        raise InputError(f'the name of a back end is a string such as "blas", not {name!r}')
    texts = {}
    for option, value in options.items():
        if not isinstance(value, str | numbers.Real):
            raise InputError(f'the option "{option}" must be a bool, a number or a string, not {value!r}')
        texts[option] = str(value).lower() if isinstance(value, bool) else str(value)
    return Module(_compiler.partition(_graph_of("partition", module), name, texts), module._sources)


def run_pass(name: str, module: Module, /, **options: object) -> Module:
    from . import _compiler

    return Module(_compiler.run_pass(_graph_of(name, module), name, options), module._sources)


def annotate_by_function(module: Module, backend: str, claims: Callable[[Node], object]) -> Module:
    from . import _compiler
    from ._graph.nodes import Listing

    if not isinstance(backend, str):
        raise InputError(f"backend of annotate_target must be a string, not {backend!r}")
    graph = _graph_of("annotate_target", module)
    annotated = _compiler.annotate_target(graph, backend, lambda raw: bool(claims(Listing().add(raw))))
    return Module(annotated, module._sources)


def _graph_of(pass_name: str, module: Module) -> _compiler.Module:
    if not isinstance(module, Module):
        raise InputError(
            f"{pass_name} takes a Module, as from tensorkiln.from_onnx, not {type(module).__name__}"
        )
    return module._graph


def as_module(model: Module | Source, shapes: Shapes | None) -> Module:
    if isinstance(model, str | os.PathLike) and _pytorch.is_pytorch_file(model):
        graph = _pytorch.import_file(model, _check_shapes({} if shapes is None else shapes))
        return Module(graph, Sources([(encode_path(model), "pytorch")]))
    if not isinstance(model, Module):
        return from_onnx(model, shapes=shapes)
    if shapes is not None:
        raise InputError("a Module already has its shapes; give `shapes` to from_onnx")
    return model


def check_target(target: object) -> str:
    if not isinstance(target, str):
        raise InputError(f'target must be a string such as "cpu", not {target!r}')
    if target.startswith("cuda"):
        _nvrtc.offer_packaged()
    return target


def _for_device(target: str, device: int) -> str:
    """A CUDA target that names no card means device 0, so for another device its card is named."""
    kind, _, options = target.partition(":")
    if kind != "cuda" or device == 0 or "sm_" in options:
        return target
    return f"cuda:sm_{_runtime.cuda_compute_capability(device)}{options and ','}{options}"


def warn(text: str) -> None:
    logging.getLogger("tensorkiln").warning("%s", text)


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
