"""Relay expressions, which are lazy, and their way to and from native modules."""

from . import expr, ops, printer  # noqa: F401 (`ops` fills the table of operators)

expr.Expr._printer = printer
