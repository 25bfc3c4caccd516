"""The base classes of scripts' own walks over expressions. As in TVM, they recurse."""

from __future__ import annotations

from typing import Any

from .expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Op, Tuple, TupleGetItem, Var

_METHODS = {
    Function: "visit_function",
    Call: "visit_call",
    Let: "visit_let",
    Var: "visit_var",
    GlobalVar: "visit_global_var",
    If: "visit_if",
    Tuple: "visit_tuple",
    TupleGetItem: "visit_tuple_getitem",
    Constant: "visit_constant",
    Op: "visit_op",
}


class ExprFunctor:
    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Expr | Op) -> Any:
        if expr not in self.memo_map:
            method = next((name for kind, name in _METHODS.items() if isinstance(expr, kind)), None)
            if method is None:
                raise TypeError(f"cannot visit {type(expr).__name__}")
            self.memo_map[expr] = getattr(self, method)(expr)
        return self.memo_map[expr]


class ExprVisitor(ExprFunctor):
    def _visit_operands(self, expr: Expr) -> None:
        for operand in expr.operands():
            self.visit(operand)

    def visit_call(self, call: Call) -> None:
        self.visit(call.op)
        self._visit_operands(call)

    def visit_op(self, op: Op) -> None:
        pass

    visit_function = visit_let = visit_if = visit_tuple = visit_tuple_getitem = _visit_operands
    visit_var = visit_global_var = visit_constant = _visit_operands


class ExprMutator(ExprFunctor):
    def _rebuild(self, expr: Expr) -> Any:
        operands = [self.visit(operand) for operand in expr.operands()]
        return expr if operands == list(expr.operands()) else expr.with_operands(operands)

    def visit_call(self, call: Call) -> Any:
        op, arguments = self.visit(call.op), tuple(map(self.visit, call.args))
        return call if (op, arguments) == (call.op, call.args) else Call(op, arguments, call.attrs)

    def visit_op(self, op: Op) -> Any:
        return op

    visit_function = visit_let = visit_if = visit_tuple = visit_tuple_getitem = _rebuild
    visit_var = visit_global_var = visit_constant = _rebuild
