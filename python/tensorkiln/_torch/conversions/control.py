"""Branches, loops, run-time checks, and numbers read from tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import _compiler
from ..._compiler import MAX_SIZE, Block, Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..symbols import INT64_RANGE
from ..tensors import Operand


def _tensors(results: Sequence[object]) -> list[Value]:
    values = [result for result in results if isinstance(result, Value)]
    if len(values) < len(results):
        raise ModelError("passes on something that is not a tensor, which is not supported")
    return values


def _flag(call: Call, condition: Operand) -> Value:
    return call.builder.reshape(call.value(condition, "bool"), [])


@converts("higher_order.cond")
def _cond(call: Call, condition: Operand, then: Any, otherwise: Any, operands: list[object]) -> list[Value]:
    def block(branch: torch.fx.GraphModule) -> Block:
        scope = call.scope.nested()
        return scope.builder.finish_block([], _tensors(scope.run(branch, operands)))

    return call.builder.branch(_flag(call, condition), block(then), block(otherwise))


@converts("higher_order.while_loop")
def _while_loop(call: Call, test: Any, body: Any, carried: list[object], fixed: list[object]) -> list[Value]:
    initial = [_flag(call, call.scope.run(test, [*carried, *fixed])[0]), *_tensors(carried)]
    parameters = [_compiler.parameter("", value.dtype, value.shape) for value in initial]
    inner = Call(call.scope.nested(), call.node, {})
    results = _tensors(inner.scope.run(body, [*parameters[1:], *fixed]))
    results = [inner.builder.broadcast_to(x, old.shape) for x, old in zip(results, initial[1:], strict=True)]
    proceed = _flag(inner, inner.scope.run(test, [*results, *fixed])[0])
    block = inner.builder.finish_block(parameters, [proceed, *results])
    return call.builder.loop(_compiler.trip_index(MAX_SIZE), initial, block, True)[1:]


@converts("_local_scalar_dense")
def _item(call: Call, x: Value) -> object:
    number, x = call.node.meta["val"], call.builder.reshape(x, [])
    if isinstance(number, torch.SymFloat):
        call.scope.symbols.define_real(number, x)
    elif not isinstance(number, float):
        (size,) = call.builder.read_sizes(
            call.value(x, "int64"), *((0, 1) if x.dtype == "bool" else INT64_RANGE)
        )
        call.scope.symbols.unify(number, size, "a value")
    return number


def _fails(message: str) -> str:
    """Braces mean something in a requirement's message."""
    return "fails a check: " + message.replace("{", "(").replace("}", ")")


@converts("_assert_scalar")
def _assert_scalar(call: Call, _condition: object, message: str) -> None:
    condition = call.example(0)
    slack = (
        call.scope.symbols.slack(condition.node.expr)
        if isinstance(condition, torch.SymBool)
        else bool(condition) - 1
    )
    call.builder.require(slack, _fails(message), [])


@converts("_assert_async _assert_async.msg")
def _assert_tensor(call: Call, condition: Value, message: str = "its condition is false") -> None:
    (holds,) = call.builder.read_sizes(call.value(_flag(call, condition), "int64"), 0, 1)
    call.builder.require(holds - 1, _fails(message), [])


@converts("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
def _already_checked(*_: object) -> None:
    """Dtypes are fixed by the inputs, and PyTorch also writes each range as an assertion."""
