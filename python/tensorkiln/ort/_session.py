from __future__ import annotations

import copy
import os
import random
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._driver.formats import from_onnx
from .._model import Model
from .._support.arguments import precision_name, thread_count
from .._support.errors import Error, InputError, ModelError, warn
from .._support.sources import Sources
from ._description import Declaration, Description, ModelMetadata, NodeArg, type_string
from ._options import RunOptions, SessionOptions
from ._values import IOBinding, OrtValue
from .capi import onnxruntime_pybind11_state as errors

_PROVIDER = "CPUExecutionProvider"
_Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
_Names = Sequence[str] | None
# The shapes of inputs for which a run needs a model of its own: those without a rank, and fed constants.
_Variant = tuple[tuple[str, tuple[int | str, ...]], ...]
# The importer's hint names options that a session does not have.
_OFFLOAD_HINT = re.compile(r"hint: ONNX Runtime may run what is missing.*")
_HINT_FOR_SESSIONS = (
    "hint: open this model with onnxruntime itself, or leave only these nodes to it with\n"
    "    tensorkiln.compile(tensorkiln.partition(tensorkiln.from_onnx(path, keep_unknown=True), "
    '"onnxruntime", only="opaque"))'
)

_seed: int | None = None


def set_seed(seed: int, /) -> None:
    """Sessions that are made from now on draw the same random numbers in their nth run."""
    global _seed
    _seed = seed


def get_available_providers() -> list[str]:
    return [_PROVIDER]


class InferenceSession:
    """An ONNX model, from a path or its bytes, which is compiled unless the disk cache has it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be tensorkiln.ort's SessionOptions, not {type(sess_options)}")
        self.set_providers(providers, provider_options)
        self._options = options = copy.deepcopy(sess_options or SessionOptions())
        if options.enable_profiling or options.optimized_model_filepath:
            warn("tensorkiln.ort writes no profile and no optimised model; see `kiln bench` and `kiln opt`")
        source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(os.fsdecode(path_or_bytes))
        )
        self._source: str | bytes = source
        self._model_path = None if isinstance(source, bytes) else source  # Some packages read it.
        self._description = _describe(source)
        self._sources = Sources([(os.fsencode(source), "onnx")] if isinstance(source, str) else [])
        self._shapes = _override_sizes(self._description, options)
        self._required = {each.argument.name for each in self._description.inputs}
        self._positions = {each.argument.name: i for i, each in enumerate(self._description.outputs)}
        self._seeds = None if _seed is None else random.Random(_seed)
        self._unranked = [x.argument.name for x in self._description.inputs if x.is_tensor and not x.has_rank]
        # Those of the overridable initializers that are compiled in unless a run feeds them.
        self._constants = {each.argument.name for each in self._description.overridable}
        self._models: dict[_Variant, Model] = {}
        if not self._unranked:
            model = self._compile(())
            _refine_outputs(self._description, model)
            self._constants -= {port.name for port in model.inputs}
            if not self._constants:
                self._source = b""  # Its memory is no longer needed.

    def run(
        self, output_names: _Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the named outputs, or with None all. An input is an array, nested lists or an `OrtValue`."""
        if missing := self._required.difference(input_feed):
            raise ValueError(
                f"Required inputs ({sorted(missing)}) are missing from input feed ({list(input_feed)})."
            )
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, or None")
        try:
            positions = [self._positions[name] for name in output_names or ()]
        except KeyError as error:
            raise errors.InvalidArgument(
                f"there is no output {error}, only {list(self._positions)}"
            ) from None
        _check_termination(run_options)
        variant = self._variant_for(input_feed) if self._unranked or self._constants else ()
        model = self._models.get(variant) or self._compile(variant)
        try:
            outputs = model.run(input_feed, seed=self._seeds.getrandbits(64) if self._seeds else None)
        except InputError as error:
            raise errors.InvalidArgument(str(error)) from None
        _check_termination(run_options)
        return [outputs[position] for position in positions] if positions else outputs

    def run_with_ort_values(
        self,
        output_names: _Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback` with the outputs, `user_data` and an error's text, or else ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except (Error, TypeError, ValueError) as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._places:
            raise errors.InvalidArgument("no output is bound")
        iobinding._receive(self.run(list(iobinding._places), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Those that every run must be given."""
        return _arguments(self._description.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return _arguments(self._description.overridable)

    def get_outputs(self) -> list[NodeArg]:
        return _arguments(self._description.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._description.metadata)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """As in ONNX Runtime, the CPU stands in for a provider that is not available, with a warning."""
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if isinstance(providers, str):
            names = [providers]
        if provider_options is not None and providers is not None and len(provider_options) != len(names):
            raise ValueError("providers and provider_options must have the same length")
        for name in names:
            if name != _PROVIDER:
                warnings.warn(f"the provider {name!r} is not available, so the CPU is used", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is nothing to fall back on."""

    def enable_fallback(self) -> None:
        """There is nothing to fall back on."""

    def end_profiling(self) -> str:
        return ""

    def _variant_for(self, feed: Mapping[str, Any]) -> _Variant:
        variant: list[tuple[str, tuple[int | str, ...]]] = [
            (name, tuple(f"{name}_{axis}" for axis in range(np.asarray(feed[name]).ndim)))
            for name in self._unranked
        ]
        for each in self._description.overridable:
            name, shape = each.argument.name, each.argument.shape
            if name in feed and name in self._constants:
                sizes = shape if each.has_rank else [None] * np.asarray(feed[name]).ndim
                variant.append((name, tuple(_with_names(name, sizes))))
        return tuple(variant)

    def _compile(self, variant: _Variant) -> Model:
        from .. import _cache

        if self._model_path is not None and self._sources.kind_at(os.fsencode(self._model_path)) is None:
            raise errors.Fail(f'these inputs need "{self._model_path}" again, and it has changed or gone')
        shapes = {**self._shapes, **dict(variant)}
        try:
            wanted = self._options.intra_op_num_threads
            threads = thread_count(wanted if wanted > 0 else None)
            precision = precision_name(self._options._entries.get("tensorkiln.precision", "highest"))
            graph = from_onnx(self._source, shapes=shapes)._graph
            path = _cache.path_for("onnx", graph, "cpu", precision)
            model = Model(_cache.load_or_compile(path, graph, "cpu", precision), threads)
            model._load()
        except ModelError as error:
            raise errors.Fail(_OFFLOAD_HINT.sub(_HINT_FOR_SESSIONS, str(error))) from error
        except InputError as error:
            raise errors.InvalidArgument(str(error)) from error
        return self._models.setdefault(variant, model)


def _describe(source: str | bytes) -> Description:
    if isinstance(source, str) and not os.path.isfile(source):
        raise errors.NoSuchFile(f'there is no file "{source}"')
    try:
        return Description(source if isinstance(source, bytes) else Path(source).read_bytes())
    except OSError as error:
        raise errors.NoSuchFile(f'cannot read "{os.fsdecode(source)}": {error.strerror}') from None
    except ValueError as error:
        reason = f"this is not an ONNX model: {error}"
    try:
        from_onnx(source)
    except Error as error:
        reason = str(error)  # The importer can tell what the file is instead.
    raise errors.InvalidProtobuf(reason)


def _check_termination(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise errors.Fail("the run's options say to terminate")


def _arguments(declarations: list[Declaration]) -> list[NodeArg]:
    return [NodeArg(x.argument.name, x.argument.type, list(x.argument.shape)) for x in declarations]


def _with_names(name: str, shape: Sequence[int | str | None]) -> list[int | str]:
    return [f"{name}_{axis}" if size is None else size for axis, size in enumerate(shape)]


def _override_sizes(description: Description, options: SessionOptions) -> dict[str, list[int | str]]:
    """Changes the declared inputs, and gives their shapes for the importer."""
    shapes: dict[str, list[int | str]] = {}
    for each in description.inputs:
        name, shape = each.argument.name, each.argument.shape
        declared = list(shape)
        for axis, (size, denotation) in enumerate(zip(declared, each.denotations, strict=True)):
            if not isinstance(size, int):
                by_denotation = options._sizes_by_denotation.get(denotation.lower(), size)
                shape[axis] = options._sizes_by_name.get(size or "", by_denotation)
        if shape != declared:
            shapes[name] = _with_names(name, shape)
    return shapes


def _refine_outputs(description: Description, model: Model) -> None:
    """Adds what the compiler has inferred to what the file declares, as ONNX Runtime does."""
    names = {size for each in description.inputs for size in each.argument.shape}
    for each, port in zip(description.outputs, model.outputs, strict=True):
        argument = each.argument
        argument.type = type_string(port.dtype)
        if not each.has_rank:
            argument.shape = [None] * len(port.shape)
        if len(argument.shape) != len(port.shape):
            continue
        for axis, size in enumerate(port.shape):
            if isinstance(size, int) or (argument.shape[axis] is None and size in names):
                argument.shape[axis] = size
