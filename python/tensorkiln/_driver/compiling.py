"""Compiling a module, and running it without compiling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from .. import _runtime
from .._model import Model
from .._module import Module, evaluate
from .._plan import PassReport, make_plan
from .._support.arguments import Path, device_number, encode_path, integer, precision_name
from .._support.arrays import Array
from .._support.errors import InputError, warn
from .._support.nvrtc import offer_packaged
from .._support.sources import NO_SOURCES, Sources
from .formats import Shapes, Source, as_module

if TYPE_CHECKING:
    pass


def compile(
    model: Module | Source,
    *,
    target: str = "cpu",
    device: int = 0,
    opt_level: int = 3,
    precision: str = "highest",
    shapes: Shapes | None = None,
    state: Mapping[str, str] | None = None,
    records: Path | None = None,
    passes: Iterable[str | Callable[[Module], Module]] = (),
    disabled_passes: Iterable[str | Callable[[Module], Module]] = (),
    instrument: Callable[[PassReport], object] | None = None,
) -> Model:
    """Compiles a module, anything that `from_onnx` takes, or a text, .pt2 or .pt file, with its `shapes`.

    `target` is "cpu" for this machine, "cpu:any" for every x86-64, or "cpu:x86-64-v3", "cpu:aarch64" or
    "cpu:<LLVM CPU name>"; "cuda" for this machine's GPU, or one such as "cuda:sm_90"; or "opencl". `device`
    chooses among the GPUs.
    `opt_level` runs from 0, which keeps the graph as imported, to 4. `records` is a file from `tune`.
    With `precision` "high" or "medium", products need only be as accurate as TensorFloat-32 or bfloat16.

    `state` names inputs, each with the output that feeds it in the next run, besides those in `Module.state`.

    `passes` switches passes on: a name runs at its usual place if it has one, and other names and functions
    run first. `disabled_passes` switches them off. `instrument` is called after each with a `PassReport`.
    """
    level = integer(opt_level, "opt_level", 0, 4)
    number = device_number(device)
    target = _for_device(check_target(target), number)
    plan = make_plan(passes, disabled_passes, instrument)
    module = as_module(model, shapes)
    if state is not None:
        if not isinstance(state, Mapping):
            raise InputError(
                f"state must be a dictionary of inputs' and outputs' names, not {type(state).__name__}"
            )
        module = module.replace(state={**module.state, **state})
    records_path = None if records is None else encode_path(records)
    artifact = module._graph.compile(target, level, precision_name(precision), plan, records_path, warn)
    used = NO_SOURCES if records_path is None else Sources([(records_path, "records")])
    return Model(artifact, 0, number, module._sources | used)


def interpret(module: Module, inputs: Mapping[str, object], *, seed: int | None = None) -> list[Array]:
    """Runs a module on the reference evaluator, which is slow and generates no code. See `Model.run`."""
    if not isinstance(module, Module):
        raise InputError(f"interpret takes a Module, from tensorkiln.from_onnx, not {type(module).__name__}")
    return evaluate(module, inputs, seed)


def check_target(target: object) -> str:
    if not isinstance(target, str):
        raise InputError(f'target must be a string such as "cpu", not {target!r}')
    if target.startswith("cuda"):
        offer_packaged()
    return target


def _for_device(target: str, device: int) -> str:
    """A CUDA target that names no card means device 0, so for another device its card is named."""
    kind, _, options = target.partition(":")
    if kind != "cuda" or device == 0 or "sm_" in options:
        return target
    return f"cuda:sm_{_runtime.cuda_compute_capability(device)}{options and ','}{options}"
