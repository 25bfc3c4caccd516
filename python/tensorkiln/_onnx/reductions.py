"""Reductions, running totals, sorting and selection."""

from collections.abc import Callable, Iterable
from functools import partial

from onnx import helper

from . import arithmetic
from .graph import Tensor, element_type, is_float, limits
from .rules import Call, rule
from .scope import Scope, at_least

_FUNCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max", "any": "or", "all": "and"}
_OPERATORS = {"add": "Sum", "mul": "Prod", "min": "Min", "max": "Max", "or": "Max", "and": "Min"}


def combine(scope: Scope, function: str, x: Tensor, axes: Iterable[int], keep_dims: bool) -> Tensor:
    """Reduces with one of the functions of two elements."""
    if not (axes := list(axes)):
        return x
    operator = f"Reduce{_OPERATORS[function]}"

    def over_axes(operator: str, data: Tensor) -> Tensor:
        return scope.op(operator, data, scope.constant(axes), keepdims=int(keep_dims))

    if function in ("add", "mul") and is_float(x.dtype):
        return over_axes(operator, x)
    if function in ("add", "mul"):
        for axis in sorted(axes, reverse=True):
            x = _wrapping_total(scope, function, x, axis)
        return scope.op("Unsqueeze", x, scope.constant(axes)) if keep_dims else x
    if is_float(x.dtype):
        # ONNX does not say what a NaN does to an extreme. A sum keeps it.
        nans = over_axes("ReduceSum", scope.op("Where", arithmetic.test(scope, "IsNaN", x), x, 0))
        return scope.op("Sub", over_axes(operator, x), nans)
    if x.dtype == "bool":
        return scope.cast(over_axes(operator, scope.cast(x, "uint8")), "bool")
    if x.dtype == "uint64":
        return _flip_top_bit(scope, scope.cast(over_axes(operator, _ordered(scope, x)), "uint64"))
    if x.dtype not in ("int16", "uint16", "uint32"):
        return over_axes(operator, x)
    # The extreme of no elements is that of the wider dtype.
    lowest, highest = limits(x.dtype)
    wide = over_axes(operator, scope.cast(x, "int64"))
    return scope.cast(scope.op("Min", scope.op("Max", wide, lowest), highest), x.dtype)


def _wrapping_total(scope: Scope, function: str, x: Tensor, axis: int) -> Tensor:
    """ONNX Runtime reduces integers through float64, but its running totals are exact."""
    if function == "mul":
        totals = _scan(scope, x, axis, 1, _multiply)
    else:
        totals = scope.op(
            "CumSum", _after_identities(scope, x, axis, scope.constant([1]), 0), scope.constant(axis)
        )
    return scope.op("Gather", totals, scope.constant(-1), axis=axis)


def _flip_top_bit(scope: Scope, x: Tensor) -> Tensor:
    return scope.op("BitwiseXor", x, 2**63)


def _ordered(scope: Scope, x: Tensor) -> Tensor:
    """Values in the same order, of a dtype that can be sorted."""
    return scope.cast(_flip_top_bit(scope, x), "int64") if x.dtype == "uint64" else x


@rule(*(f"reduce_{name}" for name in _FUNCTIONS))
def _reduce(scope: Scope, call: Call) -> Tensor:
    function = _FUNCTIONS[call.operator.removeprefix("reduce_")]
    return combine(scope, function, call.x, call.axes, call.attributes["keep_dims"])


@rule("reduce_mean")
def _mean(scope: Scope, call: Call) -> Tensor | None:
    if (
        not is_float(call.dtype)
        or not call.axes
        or not all(at_least(call.shapes[0][a], 1) for a in call.axes)
    ):
        return None
    return scope.op("ReduceMean", call.x, scope.constant(call.axes), keepdims=call.attributes["keep_dims"])


@rule("arg_min", "arg_max")
def _arg_reduce(scope: Scope, call: Call) -> Tensor:
    def position(operator: str, x: Tensor) -> Tensor:
        keep_dims, last = call.attributes["keep_dims"], call.attributes["last"]
        return scope.op(
            operator, x, dtype="int64", axis=call.axis, keepdims=keep_dims, select_last_index=last
        )

    extreme = position("ArgMax" if call.operator == "arg_max" else "ArgMin", _ordered(scope, call.x))
    if not is_float(call.x.dtype):
        return extreme
    nans = scope.cast(arithmetic.test(scope, "IsNaN", call.x), "float32")
    count = combine(scope, "add", nans, [call.axis], call.attributes["keep_dims"])
    return scope.op("Where", arithmetic.test(scope, "Less", 0, count), position("ArgMax", nans), extreme)


@rule("cum_sum")
def _cum_sum(scope: Scope, call: Call) -> Tensor:
    flags = {name: call.attributes[name] for name in ("exclusive", "reverse")}
    return scope.cast(scope.op("CumSum", scope.widen(call.x), scope.constant(call.axis), **flags), call.dtype)


def _log_add_exp(scope: Scope, a: Tensor, b: Tensor) -> Tensor:
    gap = scope.op("Where", arithmetic.test(scope, "Equal", a, b), 0, scope.op("Abs", scope.op("Sub", a, b)))
    rest = arithmetic.FUNCTIONS["log1p"](scope, scope.op("Exp", scope.op("Neg", gap)))
    return scope.op("Add", scope.op("Max", a, b), rest)


def _multiply(scope: Scope, a: Tensor, b: Tensor) -> Tensor:
    return scope.op("Mul", a, b)


def _extreme_of_two(operator: str, scope: Scope, a: Tensor, b: Tensor) -> Tensor:
    return scope.op(operator, a, b)


def _after_identities(scope: Scope, x: Tensor, axis: int, count: Tensor, identity: float) -> Tensor:
    amounts = scope.op("Concat", count, scope.constant([0]), axis=0)
    return scope.op("Pad", x, amounts, identity, scope.constant([axis]))


def _scan(
    scope: Scope, x: Tensor, axis: int, identity: float, step: Callable[[Scope, Tensor, Tensor], Tensor]
) -> Tensor:
    """The running totals, with the identity before them. Each trip of a Loop doubles their reach."""
    one = scope.constant([1])
    padded = _after_identities(scope, x, axis, one, identity)
    length = scope.op("Shape", padded, dtype="int64", start=axis, end=axis + 1)
    body = scope.subgraph()
    ports = [Tensor(scope.shared.new_name("state"), dtype) for dtype in ("int64", "bool", "int64", x.dtype)]
    reach, totals = ports[2:]
    shifted = _after_identities(body, totals, axis, reach, identity)
    earlier = body.op("Slice", shifted, body.constant([0]), length, body.constant([axis]))
    doubled = body.op("Add", reach, reach)
    results = (
        body.reshape(arithmetic.test(body, "Less", doubled, length), []),
        doubled,
        step(body, earlier, totals),
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(y.name, element_type(y.dtype), None) for y in side]
        for side in (ports, results)
    )
    for port in inputs[:2]:
        port.type.tensor_type.shape.SetInParent()  # These are scalars.
    loop = helper.make_node(
        "Loop", [], [], body=helper.make_graph(body.nodes, scope.shared.new_name("step"), inputs, outputs)
    )
    scope.shared.kernels.add(("Loop", x.dtype))
    return scope.append(loop, [None, scope.constant(True, "bool"), one, padded], ["int64", x.dtype])[1]


@rule("cum_prod", "log_cum_sum_exp", "cum_min", "cum_max")
def _running_total(scope: Scope, call: Call) -> Tensor:
    lowest, highest = limits(call.dtype)
    ways: dict[str, tuple[float, Callable[[Scope, Tensor, Tensor], Tensor]]] = {
        "cum_prod": (1, _multiply),
        "log_cum_sum_exp": (lowest, _log_add_exp),
        "cum_min": (highest, partial(_extreme_of_two, "Min")),
        "cum_max": (lowest, partial(_extreme_of_two, "Max")),
    }
    identity, step = ways[call.operator]
    size, axis = call.shape[call.axis], call.axis

    def ordered(x: Tensor) -> Tensor:
        if not call.attributes["reverse"]:
            return x
        return scope.op("Gather", x, scope.op("Sub", scope.size(size - 1), scope.iota(size)), axis=axis)

    totals = _scan(scope, ordered(scope.widen(call.x)), axis, identity, step)
    start = 0 if call.attributes["exclusive"] else 1
    wanted = scope.op("Slice", totals, *(scope.sizes([bound]) for bound in (start, start + size, axis)))
    return scope.cast(ordered(wanted), call.dtype)


def _top_positions_of(scope: Scope, x: Tensor, count: Tensor, axis: int, largest: int) -> Tensor:
    return scope.outputs("TopK", [x, count], [None, "int64"], {"axis": axis, "largest": largest})[1]


@rule("top_positions")
def _top_positions(scope: Scope, call: Call) -> Tensor:
    count = scope.sizes([call.shape[call.axis]])
    return _top_positions_of(scope, _ordered(scope, call.x), count, call.axis, call.attributes["largest"])


@rule("sort_rows")
def _sort_rows(scope: Scope, call: Call) -> Tensor:
    rows = scope.widen(_ordered(scope, call.x))
    ranks = scope.outputs("Unique", [rows], [None, "int64", "int64"], {"axis": 0})[2]
    return _top_positions_of(scope, ranks, scope.sizes(call.shape), 0, largest=0)


@rule("compact")
def _compact(scope: Scope, call: Call) -> list[Tensor]:
    positions = scope.op("Squeeze", scope.op("NonZero", call.x, dtype="int64"), scope.constant([0]))
    count = scope.op("Size", positions)
    rest = scope.reshape(scope.op("Sub", scope.size(call.shape[0]), count), [1])
    return [scope.op("Pad", positions, scope.op("Concat", scope.constant([0]), rest, axis=0)), count]
