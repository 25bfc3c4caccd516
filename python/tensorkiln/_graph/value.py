"""A tensor in a graph, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import _compiler
from .._support.arrays import Array, convert_outputs, numpy_dtype
from .._support.errors import InputError
from .types import FunctionType, Size, Type

if TYPE_CHECKING:
    from .nodes import Node


class Home(Protocol):
    """Where a value lives: in a block that is being built, or in a finished module."""

    def producer(self, value: Value) -> Node | None: ...

    def operate(self, name: str, *arguments: object) -> Any:
        """Applies a function of `tensorkiln.ops`, or for "call" the first argument to the others."""


def type_of(raw: _compiler.Value) -> Type | FunctionType:
    if raw.signature is None:
        return Type(raw.dtype, raw.shape)
    parameters, results = ([type_of(value) for value in side] for side in raw.signature)
    return FunctionType(*parameters, returns=results[0] if len(results) == 1 else results)


def _call(name: str, x: Value, *others: object) -> Value:
    result: Value = x._home.operate(name, x, *others)
    return result


def _unary(name: str) -> Callable[[Value], Value]:
    return lambda x: _call(name, x)


def _binary(name: str) -> Callable[[Value, Operand], Value]:
    return lambda a, b: _call(name, a, b)


def _reflected(name: str) -> Callable[[Value, Operand], Value]:
    return lambda b, a: b._home.operate(name, a, b)


class Value:
    """A tensor or a function in a graph. Python's operators add nodes, so only `is` tells values apart."""

    __module__ = "tensorkiln"
    # NumPy leaves `array + value` to the value.
    __array_ufunc__ = None

    def __init__(self, _raw: _compiler.Value, _home: Home, /) -> None:
        self._raw = _raw
        self._home = _home
        # The graph's own type does not say how parameters and results are nested in tuples.
        self._function_type: FunctionType | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._tensor().dtype)

    @property
    def shape(self) -> tuple[Size, ...]:
        """Each size is an int, or a `Symbolic` if it varies."""
        return tuple(self._tensor().shape)

    @property
    def ndim(self) -> int:
        return self._tensor().rank

    @property
    def type(self) -> Type | FunctionType:
        return self._function_type or type_of(self._raw)

    @property
    def name(self) -> str:
        """An input's name. Other values have an empty one."""
        return self._raw.name

    @property
    def constant(self) -> Array | None:
        """A read-only view of the elements, if this is a constant."""
        if not self._raw.is_constant:
            return None
        (view,) = convert_outputs(self._raw.elements())
        view.flags.writeable = False
        return view

    @property
    def producer(self) -> Node | None:
        """The node that computes this. Constants and parameters have none."""
        return self._home.producer(self)

    @property
    def T(self) -> Value:
        return _call("transpose", self)

    def astype(self, dtype: DTypeLike) -> Value:
        return _call("cast", self, dtype)

    def __call__(self, *arguments: object) -> Any:
        """Calls a function."""
        return self._home.operate("call", self, *arguments)

    def __getitem__(self, key: object) -> Value:
        return _call("index", self, key)

    def __pos__(self) -> Value:
        return self

    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not_")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _reflected("floor_div")
    __mod__, __rmod__ = _binary("floor_mod"), _reflected("floor_mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and_"), _reflected("and_")
    __or__, __ror__ = _binary("or_"), _reflected("or_")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _binary("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _binary("shift_right"), _reflected("shift_right")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _call("equal", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _call("not_equal", self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"Python cannot branch on {self}, which is only computed when the model runs\n"
            "  hint: use Builder.if_else or ops.select; & | ~ for and, or and not; and `is` to compare values"
        )

    def __iter__(self) -> NoReturn:
        raise InputError(f"Python cannot iterate over {self}\n  hint: use ops.split or Builder.for_loop")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InputError(f"NumPy cannot compute with {self}, a value of a graph\n  hint: use tensorkiln.ops")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise InputError(f"cannot assign to {self}: values never change\n  hint: use ops.scatter_nd")

    def _tensor(self) -> _compiler.Value:
        if self._raw.signature is not None:
            raise InputError(f"{self} is a function, not a tensor")
        return self._raw

    def __str__(self) -> str:
        return repr(self.type)

    def __repr__(self) -> str:
        return f"<tensorkiln.Value {self.name}{': ' if self.name else ''}{self}>"


Number: TypeAlias = bool | int | float | np.generic
Operand: TypeAlias = Value | Array | Number | _compiler.Symbolic
Dimension: TypeAlias = Size | str | Value
