"""Carries out one node of a TorchScript graph, with numbers that may be symbolic."""

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch

from ...._support.errors import ModelError
from ...errors import TRAINING_HINT
from ..example import for_real
from .sizes import Known, Number, apply, as_tensors, shape_as_tensor


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor" or torch.fx.experimental.symbolic_shapes.statically_known_true(
        (a >= 0) & (b > 0)
    ):
        return a // b
    return torch.sym_int(a / b)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "detach": lambda a: a,
    **{name: getattr(operator, name) for name in ("mul", "floordiv", "neg", "pow")},
}

# The operators without tensors, whose own implementations would copy a list or fix a symbolic size.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "Int": torch.sym_int,
    "Float": torch.sym_float,
    "Bool": lambda number: number if isinstance(number, bool | torch.SymBool) else number != 0,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": torch.sym_sqrt,
    "max": lambda *items: functools.reduce(torch.sym_max, items if len(items) > 1 else items[0]),
    "min": lambda *items: functools.reduce(torch.sym_min, items if len(items) > 1 else items[0]),
    "sum": sum,
    "__range_length": lambda start, end, step: torch.sym_max(-((start - end) // step), 0),
    "__derive_index": lambda index, start, step: start + index * step,
    "slice": lambda items, start, end, step: items[start:end:step],
}

_BUILT_IN: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_unwrap_optional": lambda value: value,
    "prim::Print": lambda *_: None,
    "prim::data": lambda tensor: tensor.detach(),
    "prim::is_nested": lambda tensor: False,
    "prim::is_quantized": lambda tensor: tensor.is_quantized,
    "prim::requires_grad": lambda tensor: False,
    "prim::NumToTensor": Number,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
    "prim::device": lambda tensor: tensor.device,
    "prim::dtype": lambda tensor: tensor.dtype,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": torch.sym_not,
    "aten::__contains__": operator.contains,
    "aten::_shape_as_tensor": shape_as_tensor,
    "aten::_unwrap_optional": lambda value: value,
    "aten::get": lambda table, *key: table.get(*key),
    "aten::popitem": lambda table: table.popitem(),
    "aten::sorted": sorted,
    "aten::clear": lambda items: items.clear(),
    "aten::Delete": operator.delitem,
    "aten::dict": dict,
    "aten::dim": lambda tensor: tensor.dim(),
    "aten::extend": lambda items, more: items.extend(more),
    "aten::insert": lambda items, place, item: items.insert(place, item),
    "aten::items": lambda table: list(table.items()),
    "aten::keys": list,
    "aten::pop": lambda items, *place: items.pop(*place),
    "aten::reverse": lambda items: items.reverse(),
    "aten::setdefault": lambda table, key, default: table.setdefault(key, default),
    "aten::str": str,
    "aten::update": lambda table, more: table.update(more),
    "aten::is_grad_enabled": lambda: False,
    "aten::_set_item": operator.setitem,
    "aten::append": lambda items, item: items.append(item),
    "aten::len": lambda items: items.shape[0] if isinstance(items, torch.Tensor) else len(items),
    "aten::list": list,
    "aten::size": lambda tensor, *axis: tensor.size(*axis) if axis else list(tensor.shape),
    "aten::numel": lambda tensor: tensor.numel(),
    "aten::format": lambda text, *details: text.format(*details),
    "aten::warn": lambda *_: None,
}

# These have namesakes for tensors.
_ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::copy": lambda items: items.copy(),
    "aten::mul": operator.mul,
    "aten::mul_": operator.imul,
    "aten::select": operator.getitem,
    "aten::sort": lambda items, reverse: items.sort(reverse=reverse),
    "aten::slice": _ON_NUMBERS["slice"],
    "aten::values": lambda table: list(table.values()),
}

_DTYPES = {int: torch.int64, torch.SymInt: torch.int64, bool: torch.bool, torch.SymBool: torch.bool}

_READS_NUMBER = (
    "aten::Bool",
    "aten::Int",
    "aten::Float",
    "aten::ScalarImplicit",
    "aten::IntImplicit",
    "aten::FloatImplicit",
)


def _tensor_of(items: Any, number_of_dtype: int | None) -> Any:
    """It is put together in the graph, since it may hold symbols, and a branch can hold no constant."""
    first = next(iter(torch.utils._pytree.tree_leaves(items)), 0.0)
    dtype = _DTYPES.get(type(first), torch.get_default_dtype())
    if number_of_dtype is not None:
        dtype = for_real(torch.ops.aten.empty, [0], dtype=number_of_dtype).dtype

    def build(part: Any) -> torch.Tensor:
        if not isinstance(part, list):
            return torch.scalar_tensor(part, dtype=dtype)
        return torch.stack(list(map(build, part))) if part else torch.empty(0, dtype=dtype)

    return build(items)


def constant(node: Any) -> Any:
    if node.output().type().kind() in ("FunctionType", "NoneType"):
        return None
    value = node.output().toIValue()
    # The tracer writes Python's numbers as tensors of these types, which must not take part in promotion.
    if isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in (torch.int64, torch.float64):
        return Number(for_real(value.item))
    return value


def call(node: Any, inputs: list[Any]) -> Any:
    kind = node.kind()
    namespace, _, name = kind.partition("::")
    numbers = [value.value if isinstance(value, Number) else value for value in inputs]
    leaves = torch.utils._pytree.tree_leaves(inputs)
    has_tensors = any(isinstance(leaf, torch.Tensor | Known) for leaf in leaves)
    wraps = any(isinstance(value, Number | Known) for value in inputs)
    if kind in _READS_NUMBER:
        number = numbers[0].item() if has_tensors else numbers[0]
        return _ON_NUMBERS[name](number) if name in _ON_NUMBERS else number
    if kind in ("aten::tensor", "aten::as_tensor") and not has_tensors and not wraps:
        return _tensor_of(*inputs[:2])
    if kind in _ON_CONTAINERS and isinstance(inputs[0], list | dict):
        return _ON_CONTAINERS[kind](*inputs)
    if kind in _BUILT_IN:
        return _BUILT_IN[kind](*(as_tensors(inputs) if wraps and namespace == "aten" else inputs))
    if wraps and not has_tensors and name.rstrip("_") in _ARITHMETIC:
        result = _ARITHMETIC[name.rstrip("_")](*numbers)
        if name.endswith("_"):
            inputs[0].value = result
        return Number(result)
    if not wraps and not has_tensors and name in _ON_NUMBERS:
        return _ON_NUMBERS[name](*inputs)
    if kind == "aten::batch_norm" and inputs[5] and inputs[3] is not None:
        raise ModelError(f'the submodule "{module_path(node)}" is in training mode\n{TRAINING_HINT}')
    if kind == "prim::PythonOp":
        raise ModelError(f"the TorchScript model calls back into Python, at {describe(node)}")
    if node.schema() == "(no schema)":
        raise ModelError(f"the TorchScript model uses {describe(node)}, which is not supported")
    schema = torch._C.parse_schema(node.schema())
    overload = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    if name.rstrip("_") in _ARITHMETIC and len(inputs) > 1:
        inputs[1] = numbers[1]
    return apply(overload, schema, inputs)


def describe(node: Any) -> str:
    """The operator, with its submodule and its line if they are known."""
    path, line = (
        module_path(node),
        re.search(r'File "(.+)", line (\d+)|^(.+)\((\d+)\):', node.sourceRange(), re.M),
    )
    place = f" ({':'.join(filter(None, line.groups()))})" if line else ""
    return str(node.kind()) + (f' in "{path}"' if path else "") + place


def module_path(node: Any) -> str:
    """The hierarchy reads "features(Sequential).0(Conv2d)"."""
    return ".".join(re.findall(r"([^.()]+)\(", node.getModuleHierarchy()))
