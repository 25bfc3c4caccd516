"""Branches, loops, run-time checks, and numbers read from tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.value import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..symbols import INT64_RANGE
from ..tensors import Operand, as_dtype, check, read_size
from .vision import is_false_promise


def _tensors(results: Sequence[object]) -> list[Value]:
    values = [result for result in results if isinstance(result, Value)]
    if len(values) < len(results):
        raise ModelError("passes on something that is not a tensor, which is not supported")
    return values


def _flag(condition: Operand) -> Value:
    return ops.reshape(as_dtype(condition, "bool"), [])


@converts("higher_order.cond")
def _cond(call: Call, condition: Operand, then: Any, otherwise: Any, operands: list[object]) -> Any:
    return call.builder.if_else(
        _flag(condition),
        lambda: _tensors(call.scope.nested().run(then, operands)),
        lambda: _tensors(call.scope.nested().run(otherwise, operands)),
    )


@converts("higher_order.while_loop")
def _while_loop(call: Call, test: Any, body: Any, carried: list[object], fixed: list[object]) -> Any:
    def run(graph: Any, state: Sequence[Value]) -> list[Any]:
        return call.scope.nested().run(graph, [*state, *fixed])

    def following(state: Sequence[Value]) -> list[Value]:
        pairs = zip(_tensors(run(body, state)), state, strict=True)
        return [ops.broadcast_to(new, old.shape) for new, old in pairs]

    return call.builder.while_loop(lambda state: _flag(run(test, state)[0]), following, _tensors(carried))


@converts("_local_scalar_dense")
def _item(call: Call, x: Value) -> object:
    number, x = call.node.meta["val"], ops.reshape(x, [])
    if isinstance(number, torch.SymFloat):
        call.scope.symbols.define_real(number, call.without_gradient(x))
    elif not isinstance(number, float):
        size = read_size(x, *((0, 1) if dtype_of(x) == "bool" else INT64_RANGE))
        call.scope.symbols.unify(number, size, "a value")
    return number


def _fails(message: str) -> str:
    """Braces mean something in a requirement's message."""
    return "fails a check: " + message.replace("{", "(").replace("}", ")")


@converts("_assert_scalar")
def _assert_scalar(call: Call, _condition: object, message: str) -> None:
    if is_false_promise(call.node.args[0]):
        return
    condition = call.example(0)
    is_symbolic = isinstance(condition, torch.SymBool)
    check(
        call.scope.symbols.slack(condition.node.expr) if is_symbolic else bool(condition) - 1, _fails(message)
    )


@converts("_assert_async _assert_async.msg")
def _assert_tensor(_call: Call, condition: Value, message: str = "its condition is false") -> None:
    check(read_size(_flag(condition), 0, 1) - 1, _fails(message))


@converts(
    "_assert_tensor_metadata complex:_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size"
)
def _already_checked(*_: object) -> None:
    """Dtypes are fixed by the inputs, and PyTorch also writes each range as an assertion."""
