"""`tvmc.load`, `tvmc.compile` and `tvmc.tune`."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorkiln as kiln

from .._build import Executor, Runtime, check_runtime, compile_native, main_of, with_static_inputs
from .._errors import NotSupported, as_tvm_errors
from .._files import saving
from .._ir.module import from_native
from .._native import Native
from .._offload import offload, options_of
from .._passes.context import PassContext, PassPrintingInstrument, PassTimingInstrument
from .._runtime.library import Factory, write_archive
from .._runtime.params import save_param_dict
from .._targets import Target, as_targets, native_target
from .model import File, TVMCException, TVMCModel, TVMCPackage, refuse_to_overwrite

_FORMATS = {".onnx": "onnx", ".pth": "pytorch", ".pt": "pytorch", ".zip": "pytorch"}
# Tuning is bounded by time and not by trials. It ends sooner if it runs out of candidates.
_SECONDS_PER_TRIAL = 0.25


def load(
    path: File, model_format: str | None = None, shape_dict: Mapping[str, Any] | None = None, **options: Any
) -> TVMCModel:
    kind = model_format or _FORMATS.get(Path(path).suffix.lower())
    if kind not in _FORMATS.values():
        raise TVMCException(f"cannot read {os.fspath(path)}: the model's format must be onnx or pytorch")
    if not os.path.isfile(path):
        raise TVMCException(
            f"Input file '{os.fspath(path)}' doesn't exist, is a broken symbolic link, or a directory."
        )
    if kind == "pytorch" and not shape_dict:
        raise TVMCException("--input-shapes must be specified for pytorch")
    frontend = importlib.import_module(f".._frontends.{kind}", __package__)
    try:
        if kind == "onnx":
            model, external = frontend.read(os.fspath(path))
        else:
            model, external = frontend.torch.jit.load(os.fspath(path), "cpu"), []
    except Exception as error:
        raise TVMCException(f"cannot read {os.fspath(path)}: {error}") from error
    if kind == "onnx":
        loaded = TVMCModel(*frontend.from_onnx(model, shape_dict, **options))
    else:
        loaded = TVMCModel(*frontend.from_pytorch(model.eval(), list((shape_dict or {}).items()), **options))
    loaded.sources = [os.path.abspath(each) for each in (path, *external)]
    return loaded


def compile(
    tvmc_model: TVMCModel,
    target: Any,
    opt_level: int = 3,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    tuning_records: File | None = None,
    package_path: File | None = None,
    cross: object = None,
    cross_options: object = None,
    output_format: str = "so",
    dump_code: str | Iterable[str] | None = None,
    dump_offloads: str = "",
    target_host: object = None,
    disabled_pass: str | Sequence[str] | None = None,
    pass_context_configs: Iterable[str] | None = None,
    additional_target_options: Mapping[str, Mapping[str, Any]] | None = None,
    use_vm: bool = False,
    mod_name: str | None = "default",
    workspace_pools: object = None,
    print_pass_times: bool = False,
    print_ir_before: str | Sequence[str] | None = None,
    print_ir_after: str | Sequence[str] | None = None,
    instruments: Sequence[Any] | None = None,
    desired_layout: object = None,
    desired_layout_ops: object = None,
    mixed_precision: bool = False,
    mixed_precision_ops: object = None,
    mixed_precision_calculation_type: str | None = None,
    mixed_precision_acc_type: object = None,
) -> TVMCPackage:
    """The compiler links for any target, and chooses layouts, memory and accumulators by itself.

    The arguments about those have no effect.
    """
    _check_kinds(executor, runtime, output_format)
    dumps = _names(dump_code)
    if unknown := [kind for kind in dumps if kind != "relay"]:
        raise NotSupported(
            f"cannot dump {unknown[0]}, only relay\n  hint: kiln compile --dump DIR writes every form"
        )
    path = os.fspath(package_path or tvmc_model.default_package_path())
    dump_paths = [f"{path}.relay"] * len(dumps) + [dump_offloads] * bool(dump_offloads)
    for written in (path, *dump_paths):
        refuse_to_overwrite(written, [*tvmc_model.sources, tuning_records])

    main, *backends = _targets(target, additional_target_options or {})
    narrow_type = (mixed_precision_calculation_type or "float16") if mixed_precision else "float32"
    native = _prepare(tvmc_model, narrow_type, use_vm)
    for backend in backends:
        native = offload(native, backend.kind.name, **options_of(backend))
    watchers = [PassTimingInstrument()] * print_pass_times + list(instruments or ())
    if print_ir_before or print_ir_after:
        watchers.append(PassPrintingInstrument(_names(print_ir_before), _names(print_ir_after)))
    config = dict(map(_config_entry, pass_context_configs or ()))
    # TVM passes over records that do not exist.
    records = tuning_records if tuning_records and os.path.exists(tuning_records) else None
    with PassContext(opt_level, disabled_pass=_names(disabled_pass), instruments=watchers, config=config):
        factory = Factory(compile_native(native, main, records), mod_name or "default")
        if print_pass_times:
            print(f"Compilation time breakdown by pass:\n{PassTimingInstrument.render()}")
    write_archive(
        path, factory.model, {"mod.json": factory.graph_json.encode(), "mod.params": save_param_dict({})}
    )
    for dump_path in dump_paths:
        _dump(str(from_native(native)), dump_path)
    return TVMCPackage(path, tvmc_model)


@as_tvm_errors()
def tune(
    tvmc_model: TVMCModel,
    target: Any,
    tuning_records: File | None = None,
    prior_records: File | None = None,
    enable_autoscheduler: bool = False,
    rpc_key: str | None = None,
    hostname: str | None = None,
    port: object = 9090,
    trials: int = 10000,
    *_search_options: object,
    additional_target_options: Mapping[str, Mapping[str, Any]] | None = None,
    mixed_precision: bool = False,
    mixed_precision_calculation_type: str | None = None,
    **_named_search_options: object,
) -> str:
    """There is one tuner, which decides for itself how to search and to measure."""
    if hostname or rpc_key:
        raise NotSupported("TensorKiln has no RPC: tune on the machine that will run the model")
    path = os.fspath(tuning_records or tvmc_model.default_tuning_records_path())
    refuse_to_overwrite(path, tvmc_model.sources)
    chosen = native_target(_targets(target, additional_target_options or {})[0])
    narrow_type = (mixed_precision_calculation_type or "float16") if mixed_precision else "float32"
    module, budget = _prepare(tvmc_model, narrow_type).module, trials * _SECONDS_PER_TRIAL
    if not prior_records or (os.path.exists(path) and os.path.samefile(prior_records, path)):
        kiln.tune(module, path, budget=budget, target=chosen)
        return path
    # What `path` holds stays until the tuner has read the prior records and is done.
    with tempfile.TemporaryDirectory() as folder, saving(path) as file:
        draft = Path(shutil.copyfile(prior_records, Path(folder, "records")))
        kiln.tune(module, draft, budget=budget, target=chosen)
        file.write(draft.read_bytes())
    return path


def _check_kinds(executor: object, runtime: object, output_format: str) -> None:
    if not isinstance(executor, Executor | None) or not isinstance(runtime, Runtime | None):
        raise TVMCException(
            "the fourth and fifth arguments are an Executor and a Runtime\n"
            "  hint: pass tuning_records and package_path by name"
        )
    check_runtime(runtime)
    if output_format not in ("so", "tar"):
        raise NotSupported(f"the output format must be so or tar, not {output_format}")


def _names(listed: str | Iterable[str] | None) -> list[str]:
    return re.findall(r"[^\s,\[\]]+", listed if isinstance(listed, str) else ",".join(listed or ()))


def _dump(text: str, path: str) -> None:
    if path == "-":
        print(text)
        return
    with saving(path) as file:
        file.write(text.encode())


@as_tvm_errors()
def _prepare(model: TVMCModel, precision: str, may_be_dynamic: bool = False) -> Native:
    """Unlike the bare pass, tvmc keeps the dtypes of the outputs."""
    native = main_of(model.mod, model.params)
    native = native if may_be_dynamic else with_static_inputs(native)
    if precision == "float32":
        return native
    return native._replace(module=kiln.passes.to_mixed_precision(native.module, precision))


def _targets(target: Any, additional: Mapping[str, Mapping[str, Any]]) -> list[Target]:
    """A string may list several, as in "tensorrt, cuda"."""
    is_list = isinstance(target, str) and not target.lstrip().startswith("{")
    listed = re.split(r",\s+|,(?=(?:llvm|cuda|opencl)\b)", target) if is_list else target
    return [Target({**each.export(), **additional.get(each.kind.name, {})}) for each in as_targets(listed)]


def _config_entry(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise TVMCException(f"Invalid format for configuration '{text}', use <config>=<value>")
    return key.strip(), int(value) if value.isdecimal() else {"true": True, "false": False}.get(
        value.lower(), value
    )
