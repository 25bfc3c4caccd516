"""Runs a TorchScript graph from Python, so that torch.export can trace it like any other module.

TorchScript's own interpreter would fix every size, and hide which submodule calls an operator.
"""

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.traceback import annotate, preserve_node_meta

from ..._support.errors import InputError, ModelError
from ..errors import TRAINING_HINT


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor" or torch.fx.experimental.symbolic_shapes.statically_known_true(
        (a >= 0) & (b > 0)
    ):
        return a // b
    return torch.sym_int(a / b)


class _Number:
    """A size that the tracer has wrapped in a tensor. It stays a number, so it can stay symbolic."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def tensor(self) -> torch.Tensor:
        is_integer = isinstance(self.value, int | torch.SymInt)
        return torch.scalar_tensor(self.value, dtype=torch.int64 if is_integer else torch.float64)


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
    "slice": lambda items, start, end, step: items[start:end:step],
}

_BUILT_IN: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::NumToTensor": _Number,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
    "prim::device": lambda tensor: tensor.device,
    "prim::dtype": lambda tensor: tensor.dtype,
    "aten::__getitem__": operator.getitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::_set_item": operator.setitem,
    "aten::append": lambda items, item: items.append(item),
    "aten::len": lambda items: items.shape[0] if isinstance(items, torch.Tensor) else len(items),
    "aten::list": list,
    "aten::size": lambda tensor, *axis: tensor.size(*axis) if axis else list(tensor.shape),
    "aten::numel": lambda tensor: tensor.numel(),
    "aten::format": lambda text, *details: text.format(*details),
    "aten::warn": lambda *_: None,
}

_READS_NUMBER = (
    "aten::Int",
    "aten::Float",
    "aten::ScalarImplicit",
    "aten::IntImplicit",
    "aten::FloatImplicit",
)


def parameter_names(script: Any) -> list[str]:
    return [parameter.name for parameter in _parameters(script)]


def traced_inputs(script: Any) -> tuple[Any, ...]:
    """Stand-ins for the inputs that the script was traced with, if its graph still has their types."""
    inputs = list(script.graph.inputs())[-len(_parameters(script)) :] if _parameters(script) else []
    examples = tuple(_example_of(value.type()) for value in inputs)
    return () if any(leaf is None for leaf in torch.utils._pytree.tree_leaves(examples)) else examples


def _example_of(kind: Any) -> Any:
    if isinstance(kind, torch._C.TupleType):
        return tuple(map(_example_of, kind.elements()))
    if isinstance(kind, torch._C.TensorType) and kind.sizes() is not None:
        return torch.empty(kind.sizes(), dtype=kind.dtype())
    return None


def as_module(script: Any, positional: int, keywords: Sequence[str]) -> torch.nn.Module:
    """A module that takes those arguments, with the script's own names for them."""
    parameters = _parameters(script)
    for parameter in parameters[positional:]:
        if parameter.name not in keywords and not parameter.has_default_value():
            raise InputError(
                f'the TorchScript model needs an example or a shape for its input "{parameter.name}"\n'
                f"  hint: give from_torch example inputs, or give kiln compile --shape {parameter.name}=SIZES"
            )
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(p.name, kind, default=p.default_value) for p in parameters]
    )
    graph = script.inlined_graph if isinstance(script, torch.jit.ScriptModule) else script.graph.copy()
    torch._C._jit_pass_inline(graph)
    receiver = [script._c] if isinstance(script, torch.jit.ScriptModule) else []

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        with preserve_node_meta():
            return _as_tensors(_Interpreter().run(graph, [*receiver, *bound.arguments.values()])[0])

    forward.__signature__ = signature  # type: ignore[attr-defined]
    module = torch.nn.Module()
    module.forward = forward
    return module


def _parameters(script: Any) -> list[Any]:
    if isinstance(script, torch.jit.ScriptFunction):
        return list(script.schema.arguments)
    if not script._c._has_method("forward"):
        raise ModelError("the TorchScript module has no forward method")
    return list(script._c._get_method("forward").schema.arguments[1:])


def _as_tensors(values: Any) -> Any:
    return torch.utils._pytree.tree_map_only(_Number, _Number.tensor, values)


class _Interpreter:
    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def run(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        self._assign(block.inputs(), arguments)
        for node in block.nodes():
            inputs = [self._values[value.unique()] for value in node.inputs()]
            self._assign(node.outputs(), self._execute(node, inputs))
        return [self._values[value.unique()] for value in block.outputs()]

    def _assign(self, names: Any, values: Sequence[Any]) -> None:
        self._values.update(zip((name.unique() for name in names), values, strict=False))

    def _execute(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        kind = node.kind()
        if kind == "prim::Constant":
            return [_constant(node)]
        if kind == "prim::GetAttr":
            return [inputs[0].getattr(node.s("name"))]
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return list(inputs[0])
        if kind == "prim::If":
            return self.run(list(node.blocks())[0 if inputs[0] else 1], [])
        if kind == "prim::Loop":
            return self._loop(next(node.blocks()), *inputs)
        if kind == "prim::RaiseException":
            raise ModelError(f"the TorchScript model raises an exception: {inputs[0]}")
        with annotate({"module_path": _module_path(node)}):
            result = _call(node, inputs)
        return result if node.outputsSize() > 1 else [result]

    def _loop(self, body: Any, count: int, proceed: bool, *carried: Any) -> Sequence[Any]:
        state = list(carried)
        for trip in range(count):
            if not proceed:
                break
            proceed, *state = self.run(body, [trip, *state])
        return state


def _constant(node: Any) -> Any:
    if node.output().type().kind() in ("FunctionType", "NoneType"):
        return None
    value = node.output().toIValue()
    # The tracer writes Python's numbers as tensors of these types, which must not take part in promotion.
    if isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in (torch.int64, torch.float64):
        with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
            return _Number(value.item())
    return value


def _call(node: Any, inputs: list[Any]) -> Any:
    kind = node.kind()
    namespace, _, name = kind.partition("::")
    numbers = [value.value if isinstance(value, _Number) else value for value in inputs]
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in torch.utils._pytree.tree_leaves(inputs))
    wraps = any(isinstance(value, _Number) for value in inputs)
    if kind in _READS_NUMBER:
        number = numbers[0].item() if has_tensors else numbers[0]
        return _ON_NUMBERS[name](number) if name in _ON_NUMBERS else number
    if kind in _BUILT_IN:
        return _BUILT_IN[kind](*(_as_tensors(inputs) if wraps and namespace == "aten" else inputs))
    if wraps and not has_tensors and name.rstrip("_") in _ARITHMETIC:
        result = _ARITHMETIC[name.rstrip("_")](*numbers)
        if name.endswith("_"):
            inputs[0].value = result
        return _Number(result)
    if not wraps and not has_tensors and name in _ON_NUMBERS:
        return _ON_NUMBERS[name](*inputs)
    if kind == "aten::batch_norm" and inputs[5] and inputs[3] is not None:
        raise ModelError(f'the submodule "{_module_path(node)}" is in training mode\n{TRAINING_HINT}')
    if node.schema() == "(no schema)":
        raise ModelError(f"the TorchScript model uses {kind}, which is not supported")
    schema = torch._C.parse_schema(node.schema())
    overload = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    if name.rstrip("_") in _ARITHMETIC and len(inputs) > 1:
        inputs[1] = numbers[1]
    pairs = list(zip(schema.arguments, _as_tensors(inputs), strict=True))
    args = [value for parameter, value in pairs if not parameter.kwarg_only]
    return overload(*args, **{parameter.name: value for parameter, value in pairs if parameter.kwarg_only})


def _module_path(node: Any) -> str:
    """The hierarchy reads "features(Sequential).0(Conv2d)"."""
    return ".".join(re.findall(r"([^.()]+)\(", node.getModuleHierarchy()))
