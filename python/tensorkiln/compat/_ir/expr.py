"""Relay's expressions. They are immutable, and mean nothing to the compiler until a module is lowered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from .._errors import OpNotImplemented
from .._runtime.arrays import NDArray, array
from .types import TensorType, Type, dtype_name

if TYPE_CHECKING:
    import tensorkiln as kiln

    from .._native import Native


class Attrs(dict[str, Any]):
    """The attributes of a call or a function, as items and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no attribute {name!r} among {list(self)}")
        return self[name]


class Source(NamedTuple):
    """A native module that computes an expression from these arguments."""

    native: Native
    arguments: tuple[Expr, ...]


# The shapes of the operands after the first, for variables that are declared without one.
WeightShapes = Callable[[Any, Attrs], Sequence[Sequence[Any]]]

# Each function of the package `ops` enters itself.
OPERATORS: dict[str, Op] = {}


class Op:
    """`lower` takes a builder, a call's operands as native values, and its attributes.

    `function` is what scripts call.
    """

    def __init__(
        self,
        name: str,
        lower: Callable[[kiln.Builder, Sequence[Any], Mapping[str, Any]], Any],
        defaults: Mapping[str, Any] | None = None,
        weight_shapes: WeightShapes | None = None,
        function: Any = None,
    ) -> None:
        self.name = name
        self.lower = lower
        self.defaults = defaults or {}
        self.weight_shapes = weight_shapes
        self.function = function

    @staticmethod
    def get(op_name: str) -> Op:
        if op_name not in OPERATORS:
            raise OpNotImplemented(f"tensorkiln.compat has no operator {op_name!r}")
        return OPERATORS[op_name]

    def same_as(self, other: object) -> bool:
        return self is other

    def __call__(self, *arguments: Expr) -> Call:
        return Call(self, arguments)

    def __repr__(self) -> str:
        return f"Op({self.name})"


def _apply(name: str, *arguments: Any) -> Any:
    return Op.get(name).function(*arguments)


def _overload(name: str, is_reflected: bool = False) -> Callable[[Expr, Any], Any]:
    def apply(self: Expr, other: Any) -> Any:
        if isinstance(other, Number):
            raise TypeError(f'convert "{other}" with `const` first')
        if not isinstance(other, Expr):
            raise TypeError(f"type {type(other)} not supported")
        return _apply(name, other, self) if is_reflected else _apply(name, self, other)

    return apply


class Expr:
    span = None
    # Lowering takes the source, if there is one, in place of the operands.
    source: Source | None = None
    known_type: Type | None = None
    __array_ufunc__ = None
    # The printer knows every kind of expression, so the package's __init__ supplies it.
    _printer: ClassVar[Any]

    @property
    def checked_type(self) -> Any:
        if self.known_type is None:
            raise ValueError("The type checker has not populated the checked_type for this node")
        return self.known_type

    def operands(self) -> Sequence[Expr]:
        """With the variables that it binds, each after its value and before its uses."""
        return ()

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return self

    def same_as(self, other: object) -> bool:
        return self == other

    def astype(self, dtype: str) -> Any:
        return _apply("cast", self, dtype)

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Expr], str] | None = None) -> str:
        return str(self._printer.as_text({"": self}, show_meta_data, annotate))

    def __repr__(self) -> str:
        return str(self._printer.Printer().text({"": self}))

    def __call__(self, *arguments: Expr) -> Call:
        return Call(self, arguments)

    def __neg__(self) -> Any:
        return _apply("negative", self)

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    __add__, __radd__ = _overload("add"), _overload("add", True)
    __sub__, __rsub__ = _overload("subtract"), _overload("subtract", True)
    __mul__, __rmul__ = _overload("multiply"), _overload("multiply", True)
    __truediv__, __rtruediv__ = _overload("divide"), _overload("divide", True)
    __lt__, __le__ = _overload("less"), _overload("less_equal")
    __gt__, __ge__ = _overload("greater"), _overload("greater_equal")


class Var(Expr):
    def __init__(self, name_hint: str, type_annotation: Type | None = None, span: object = None) -> None:
        self.name_hint = name_hint
        self.type_annotation = self.known_type = type_annotation


class GlobalVar(Expr):
    """Two of one name are the same."""

    def __init__(self, name_hint: str, type_annot: Type | None = None) -> None:
        self.name_hint = name_hint
        self.known_type = type_annot

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


class Constant(Expr):
    def __init__(self, data: NDArray, span: object = None) -> None:
        if not isinstance(data, NDArray):
            raise TypeError(f"relay.Constant takes a tvm.nd.NDArray, not {type(data).__name__}")
        self.data = data
        self.known_type = TensorType(data.shape, data.dtype)


class Call(Expr):
    def __init__(
        self,
        op: Op | Expr,
        args: Iterable[Expr],
        attrs: Mapping[str, Any] | None = None,
        type_args: object = None,
        span: object = None,
    ) -> None:
        self.op = op
        self.args = tuple(map(as_expr, args))
        self.attrs = Attrs(attrs or {})
        self.type_args = ()

    def operands(self) -> Sequence[Expr]:
        return (self.op, *self.args) if isinstance(self.op, Expr) else self.args

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        if isinstance(self.op, Expr):
            return Call(operands[0], operands[1:], self.attrs)
        return Call(self.op, operands, self.attrs)


class Tuple(Expr):
    def __init__(self, fields: Iterable[Expr], span: object = None) -> None:
        self.fields = tuple(map(as_expr, fields))

    def operands(self) -> Sequence[Expr]:
        return self.fields

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return Tuple(operands)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(Expr):
    def __init__(self, tuple_value: Expr, index: int, span: object = None) -> None:
        self.tuple_value = as_expr(tuple_value)
        self.index = index

    def operands(self) -> Sequence[Expr]:
        return (self.tuple_value,)

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return TupleGetItem(operands[0], self.index)


class If(Expr):
    def __init__(self, cond: Expr, true_branch: Expr, false_branch: Expr, span: object = None) -> None:
        self.cond, self.true_branch, self.false_branch = map(as_expr, (cond, true_branch, false_branch))

    def operands(self) -> Sequence[Expr]:
        return self.cond, self.true_branch, self.false_branch

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return If(*operands)


class Let(Expr):
    def __init__(self, variable: Var, value: Expr, body: Expr, span: object = None) -> None:
        self.var = _as_var(variable)
        self.value, self.body = as_expr(value), as_expr(body)

    def operands(self) -> Sequence[Expr]:
        return self.value, self.var, self.body

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return Let(operands[1], operands[0], operands[2])


class Function(Expr):
    # Whether it only shows a function of a native module, which brings the function along by itself.
    is_view = False

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_type: Type | None = None,
        type_params: Sequence[object] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: object = None,
    ) -> None:
        if type_params:
            raise TypeError("TensorKiln has no functions that are generic in types")
        self.params = tuple(map(_as_var, params))
        self.body = as_expr(body)
        self.ret_type = ret_type
        self.type_params = ()
        self.attrs = Attrs(attrs or {})

    def operands(self) -> Sequence[Expr]:
        return (*self.params, self.body)

    def with_operands(self, operands: Sequence[Any]) -> Expr:
        return Function(operands[:-1], operands[-1], self.ret_type, attrs=self.attrs)

    def with_attr(self, key: str | Mapping[str, Any], value: object = None) -> Function:
        added = {key: value} if isinstance(key, str) else key
        return Function(self.params, self.body, self.ret_type, attrs={**self.attrs, **added})


class TupleWrapper:
    """What an operator with several results gives. It can be indexed and unpacked."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value = tuple_value
        self.size = size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def __getitem__(self, index: int) -> Expr:
        return TupleGetItem(self.tuple_value, range(self.size)[index])

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value}, {self.size})"


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Any = None,
    dtype: Any = "float32",
    span: object = None,
) -> Var:
    if type_annotation is not None and shape is not None:
        raise ValueError("Can only specify either type_annotation or shape.")
    if shape is not None:
        return Var(name_hint, TensorType(shape, dtype))
    return Var(
        name_hint, TensorType((), type_annotation) if isinstance(type_annotation, str) else type_annotation
    )


def const(value: Any, dtype: Any = None, span: object = None) -> Constant:
    """Without a dtype, float64 and int64 are narrowed to 32 bits, except in an NDArray."""
    if isinstance(value, NDArray):
        return Constant(value)
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        raise ValueError("value has to be scalar or NDArray")
    data = np.asarray(value)
    narrowed = {"float64": "float32", "int64": "int32"}.get(data.dtype.name, data.dtype.name)
    return Constant(array(data.astype(dtype_name(dtype or narrowed), copy=False)))


def as_expr(operand: Any) -> Expr:
    if isinstance(operand, TupleWrapper):
        return operand.astuple()
    if not isinstance(operand, Expr):
        hint = "; convert it with relay.const" * isinstance(operand, Number | np.ndarray | NDArray)
        raise TypeError(f"expected a Relay expression, not {type(operand).__name__}{hint}")
    return operand


def _as_var(operand: Any) -> Var:
    if not isinstance(operand, Var):
        raise TypeError(f"expected a relay.Var, not {type(operand).__name__}")
    return operand
