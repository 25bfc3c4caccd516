"""`tvm.target`, and what its targets mean natively."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._errors import NotSupported
from ._runtime.devices import device
from ._tags import TAGS

_COMPILED = {"llvm": "cpu", "cuda": "cuda", "nvptx": "cuda", "opencl": "opencl"}
# Kinds that only carry the options of a back end, beside the real target.
BACKEND_KINDS = ("tensorrt", "cublas", "cudnn")
_OTHER_KINDS = ("c", "stackvm", "vulkan", "metal", "rocm", "webgpu", "hexagon", "ext_dev")
_LISTS = ("libs", "mattr", "keys")
_LIBRARIES = {"cblas": "blas", "mkl": "blas", "cublas": "cublas", "cudnn": "cudnn"}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


class Target:
    """From a string such as "llvm -mcpu=skylake", a dictionary with a "kind", or a tag."""

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Target):
            target = target.export()
        if not isinstance(target, str | Mapping):
            raise ValueError(f"a target must be a string or a dictionary, not {target!r}")
        config = _parse(target) if isinstance(target, str) else dict(target)
        name, own_host = config.pop("kind", None), config.pop("host", None)
        if name not in (*_COMPILED, *BACKEND_KINDS, *_OTHER_KINDS):
            raise ValueError(f'Target kind "{name}" is not defined')
        self.kind = TargetKind(name)
        self.attrs: dict[str, Any] = config
        self.host: Target | None = Target(host or own_host) if host or own_host else None
        self.keys = config.get("keys") or (["cpu"] if name in ("llvm", "c") else [name, "gpu"])
        self.mcpu, self.arch = config.get("mcpu", ""), config.get("arch", "")
        self.mattr, self.libs = config.get("mattr", []), config.get("libs", [])
        self.model = config.get("model", "unknown")

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise ValueError("no target is set: pass one, or enter `with tvm.target.Target(...)`")
        return next(reversed(_entered.get()), None)

    def export(self) -> dict[str, Any]:
        return {"kind": self.kind.name, **self.attrs, **({"host": self.host.export()} if self.host else {})}

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    def get_target_device_type(self) -> int:
        return device(self.kind.name).device_type

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        texts = {
            key: ",".join(value) if isinstance(value, list) else str(value)
            for key, value in self.attrs.items()
        }
        return " ".join([self.kind.name, *(f"-{key}={shlex.quote(text)}" for key, text in texts.items())])


def cuda(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    extra = options.split() if isinstance(options, str) else list(options or [])
    return Target(
        " ".join(["cuda", f"-model={shlex.quote(model)}", *([f"-arch={arch}"] if arch else []), *extra])
    )


def list_tags() -> dict[str, Target]:
    return {tag: Target(tag) for tag in TAGS}


def as_targets(target: Any) -> list[Target]:
    """The target to compile for, and then those of back ends."""
    if isinstance(target, Mapping) and "kind" not in target:
        target = list(target.values())
    given = target if isinstance(target, list | tuple) else [target or Target.current(allow_none=False)]
    targets = list(map(Target, given))
    compiled = [each for each in targets if each.kind.name not in BACKEND_KINDS]
    if not compiled:
        raise ValueError(f"{targets} needs a target such as cuda beside it")
    # Of a CPU and a GPU, the CPU is the host.
    main = next((each for each in compiled if each.kind.name != "llvm"), compiled[0])
    return [main, *(each for each in targets if each.kind.name in BACKEND_KINDS)]


def native_target(target: Target) -> str:
    kind = _COMPILED.get(target.kind.name)
    if kind is None:
        raise NotSupported(f"TensorKiln compiles for llvm, cuda and opencl, and not for {target.kind}")
    # Code for sm_90 runs wherever code for sm_90a does.
    chip = (target.arch or target.mcpu).removesuffix("a")
    variant = _cpu_name(target) if kind == "cpu" else chip * (kind == "cuda")
    return f"{kind}:{variant}" if variant else kind


def backends_of(target: Target) -> list[str]:
    """Those that `-libs` asks for."""
    for name in target.libs:
        if name not in _LIBRARIES:
            raise NotSupported(f"TensorKiln has no back end for -libs={name}; it has {', '.join(_LIBRARIES)}")
    return list(dict.fromkeys(_LIBRARIES[name] for name in target.libs))


def _cpu_name(target: Target) -> str:
    """Empty for this machine."""
    triple = target.attrs.get("mtriple", "")
    architecture = triple.partition("-")[0].replace("arm64", "aarch64")
    if triple and (architecture not in ("x86_64", "aarch64") or "linux" not in triple or "android" in triple):
        raise NotSupported(f"TensorKiln compiles for Linux on x86_64 and aarch64, and not for {triple}")
    if target.mcpu not in ("", "generic", "native"):
        return str(target.mcpu)
    if any(feature.startswith("+avx512") for feature in target.mattr):
        return "x86-64-v4"
    return "x86-64-v3" if "+avx2" in target.mattr else str(architecture.replace("_", "-"))


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    if text in TAGS:
        return {**TAGS[text]}
    if re.fullmatch(r"[\w-]+/\S+", text):
        raise ValueError(f'the target tag "{text}" is not defined; name the chip, as in "cuda -arch=sm_80"')
    kind, *words = shlex.split(text) or [""]
    config: dict[str, Any] = {"kind": kind}
    key = None
    for word in words:
        if word.startswith("-"):
            key, equals, value = word.lstrip("-").partition("=")
            config[key] = _option(key, value) if equals else True
        elif key is not None and config[key] is True:
            config[key] = _option(key, word)
        else:
            raise ValueError(f"cannot read {word!r} in the target {text!r}")
    return config


def _option(key: str, text: str) -> Any:
    if key in _LISTS:
        return text.split(",")
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text.lower(), text)
