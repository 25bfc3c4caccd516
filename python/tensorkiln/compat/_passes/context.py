"""`PassContext` and instruments."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._errors import TVMError

_CONFIG_PREFIXES = ("relay.", "tir.", "ir.", "testing.")

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("contexts", default=())


class PassInfo(NamedTuple):
    opt_level: int
    name: str
    required: tuple[str, ...] = ()


class PassContext:
    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(required_pass, str) or isinstance(disabled_pass, str):
            raise TypeError("required_pass and disabled_pass must be lists of names")
        self.opt_level = opt_level
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())
        self.instruments = list(instruments or ())
        self.config = dict(config or {})
        for key in self.config:
            if not key.startswith(_CONFIG_PREFIXES):
                raise AttributeError(f"Invalid config option '{key}'")

    @staticmethod
    def current() -> PassContext:
        return next(reversed(_entered.get()), _DEFAULT)

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        notify(self, "exit_pass_ctx")
        self.instruments = list(instruments or ())
        notify(self, "enter_pass_ctx")

    def __enter__(self) -> PassContext:
        notify(self, "enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])
        notify(self, "exit_pass_ctx")


_DEFAULT = PassContext()


def build_config(
    opt_level: int = 2, required_pass: Iterable[str] | None = None, disabled_pass: Iterable[str] | None = None
) -> PassContext:
    return PassContext(opt_level, required_pass, disabled_pass)


def notify(context: PassContext, event: str, *arguments: object) -> list[Any]:
    """Calls that method of each instrument that has it."""
    return [getattr(each, event)(*arguments) for each in context.instruments if hasattr(each, event)]


def pass_instrument(pi_cls: type) -> type:
    """Any object with some of the methods is an instrument, so the class needs no change."""
    return pi_cls


class PassPrintingInstrument:
    def __init__(self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)

    def run_before_pass(self, mod: object, info: PassInfo) -> None:
        if info.name in self._before:
            print(f"Print IR before: {info.name}\n{mod}\n")

    def run_after_pass(self, mod: object, info: PassInfo) -> None:
        if info.name in self._after:
            print(f"Print IR after: {info.name}\n{mod}\n")


class PassTimingInstrument:
    def __init__(self) -> None:
        self._starts: list[float] = []
        self._lines: list[str] = []

    def run_before_pass(self, mod: object, info: PassInfo) -> None:
        self._starts.append(time.perf_counter())

    def run_after_pass(self, mod: object, info: PassInfo) -> None:
        self.note(info.name, time.perf_counter() - self._starts.pop())

    def note(self, name: str, seconds: float) -> None:
        self._lines.append(f"{name}: {seconds * 1e6:.0f}us")

    @staticmethod
    def render() -> str:
        timers = [
            each for each in PassContext.current().instruments if isinstance(each, PassTimingInstrument)
        ]
        if not timers:
            raise TVMError("render must be called inside the PassContext that has the PassTimingInstrument")
        return "".join(f"{line}\n" for line in timers[0]._lines)
