"""`relay.build` and `relay.vm.compile`, which both give one native artifact."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorkiln as kiln

from ._errors import NotSupported, TVMError, as_tvm_errors
from ._ir.module import as_module, from_native, native_of
from ._ir.types import is_dynamic, type_of
from ._native import Native
from ._offload import offload
from ._passes.context import PassContext, PassInfo, PassTimingInstrument
from ._passes.table import PASSES
from ._runtime.library import Factory, Library
from ._runtime.vm import Executable
from ._targets import as_targets, backends_of, native_target

Params = Mapping[str, Any] | None

_HIGHEST_LEVEL = 4
_TVM_NAMES = {entry.native: name for name, entry in PASSES.items() if entry.is_in_build}


class Executor(NamedTuple):
    name: str
    options: object = None


class Runtime(NamedTuple):
    name: str
    options: object = None


def main_of(program: Any, params: Params) -> Native:
    native = native_of(as_module(program))
    if not native.has_main:
        raise TVMError("the module has no function @main")
    return native.bound(params)


@as_tvm_errors()
def compile_native(native: Native, target: Any, records: str | os.PathLike[str] | None = None) -> kiln.Model:
    """Under the current PassContext."""
    chosen, context = as_targets(target)[0], PassContext.current()
    for backend in backends_of(chosen):
        native = offload(native, backend)
    disabled = _native_names(context.disabled_pass)
    if context.config.get("relay.FuseOps.max_depth") == 1:
        disabled.append("fuse_ops")
    return kiln.compile(
        native.module,
        target=native_target(chosen),
        opt_level=min(context.opt_level, _HIGHEST_LEVEL),
        records=records,
        passes=_native_names(context.required_pass),
        disabled_passes=disabled,
        instrument=_Reporter(context, native) if context.instruments else None,
    )


def build(
    ir_mod: Any,
    target: Any = None,
    target_host: Any = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    params: Params = None,
    mod_name: str = "default",
) -> Factory:
    check_runtime(runtime)
    return Factory(compile_native(with_static_inputs(main_of(ir_mod, params)), target), mod_name)


def check_runtime(runtime: Runtime | None) -> None:
    if runtime is not None and runtime.name != "cpp":
        raise NotSupported(f"TensorKiln has one runtime, which stands for cpp and not for {runtime.name}")


def with_static_inputs(native: Native) -> Native:
    for value in native.module.main.parameters:
        if is_dynamic(type_of(value)):
            raise TVMError(
                f'the graph executor needs static shapes, but the input "{value.name}" is {type_of(value)}\n'
                "  hint: give its shape to the front end, or use relay.vm.compile"
            )
    return native


def compile_vm(mod: Any, target: Any = None, target_host: Any = None, params: Params = None) -> Executable:
    return Executable(Library(compile_native(main_of(mod, params).with_outline_in_names(), target)))


def _native_names(names: list[str]) -> list[str]:
    return [PASSES[name].native for name in names if name in _TVM_NAMES.values()]


class _Reporter:
    """Tells a context's instruments of each native pass, once it has run."""

    def __init__(self, context: PassContext, native: Native) -> None:
        self._context, self._native = context, native

    def __call__(self, report: kiln.PassReport) -> None:
        name = _TVM_NAMES.get(report.name, report.name)
        info = PassInfo(PASSES[name].level if name in PASSES else 0, name)
        before, self._native = self._native, self._native._replace(module=report.module)
        for instrument in self._context.instruments:
            if isinstance(instrument, PassTimingInstrument):
                instrument.note(name, report.seconds)
                continue
            for event, state in ("run_before_pass", before), ("run_after_pass", self._native):
                if hasattr(instrument, event):
                    getattr(instrument, event)(from_native(state), info)
