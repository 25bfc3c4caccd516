"""Relay's text format, for reading. Nothing parses it."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from .expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Op, Tuple, TupleGetItem, Var
from .scopes import Placement, Scope
from .traversal import free_vars, written_operands

_SUFFIXES = {"float32": "f", "float64": "f64", "float16": "f16", "int32": "", "int64": "i64", "bool": ""}


class Printer:
    """A `canonical` text has no names of variables, and holds a hash of each constant."""

    def __init__(self, annotate: Callable[[Expr], str] | None = None, canonical: bool = False) -> None:
        self._annotate = annotate
        self._is_canonical = canonical
        self._names: dict[Expr, str] = {}
        self._taken: set[str] = set()
        self._count = 0
        self.constants: list[Constant] = []

    def text(self, roots: Mapping[str, Expr]) -> str:
        """A root with a name is a global function."""
        return "\n\n".join(self._root(name, root) for name, root in roots.items())

    def _root(self, name: str, root: Expr) -> str:
        self._placement = Placement(root, written_operands)
        self._names = {key: text for key, text in self._names.items() if isinstance(key, Constant)}
        self._taken, self._count = set(), 0
        free = [f"free_var {self._declare(variable)};" for variable in free_vars(root)]
        text = "\n".join([*free, *self._lines(None, root)])
        return f"def @{name}{text.removeprefix('fn ')}" if name and not free else text

    def _lines(self, scope: Scope, result: Expr) -> list[str]:
        nodes, lines = self._placement.nodes[scope], []
        for node in nodes:
            if isinstance(node, Var):
                if (value := self._placement.bound.get(node)) is not None:
                    lines.append(f"let {self._declare(node)} = {self._name(value)};")
            elif isinstance(node, Let):
                self._names[node] = self._name(node.body)
            elif isinstance(node, Constant | GlobalVar):
                self._name(node)
            elif node is result:
                return [*lines, self._definition(node)]
            else:
                definition = self._definition(node)
                self._names[node] = f"%{self._count}"
                self._count += 1
                lines.append(f"{self._names[node]} = {definition};")
        return [*lines, self._name(result)]

    def _block(self, scope: Scope, result: Expr) -> str:
        return "{\n  " + "\n".join(self._lines(scope, result)).replace("\n", "\n  ") + "\n}"

    def _definition(self, node: Expr) -> str:
        match node:
            case Function():
                marks = [f"{key}={_attribute(value)}" for key, value in node.attrs.items()]
                head = ", ".join([*map(self._declare, node.params), *marks])
                returns = "" if node.ret_type is None or self._is_canonical else f" -> {node.ret_type}"
                return f"fn ({head}){returns} {self._block((node, 0), node.body)}"
            case If():
                then, otherwise = (
                    self._block((node, 1), node.true_branch),
                    self._block((node, 2), node.false_branch),
                )
                return f"if ({self._name(node.cond)}) {then} else {otherwise}"
            case Tuple():
                text = f"({', '.join(map(self._name, node.fields))}{',' * (len(node.fields) == 1)})"
            case TupleGetItem():
                text = f"{self._name(node.tuple_value)}.{node.index}"
            case Call():
                callee, defaults = (
                    (node.op.name, node.op.defaults) if isinstance(node.op, Op) else (self._name(node.op), {})
                )
                marks = [
                    f"{key}={_attribute(value)}"
                    for key, value in node.attrs.items()
                    if key not in defaults or value != defaults[key]
                ]
                text = f"{callee}({', '.join([*map(self._name, node.args), *marks])})"
        if self._annotate is not None:
            return text + self._annotate(node)
        return text if node.known_type is None or self._is_canonical else f"{text} /* ty={node.known_type} */"

    def _declare(self, variable: Var) -> str:
        is_hidden = variable.type_annotation is None or (
            self._is_canonical and variable in self._placement.bound
        )
        return self._name(variable) + ("" if is_hidden else f": {variable.type_annotation}")

    def _name(self, node: Expr) -> str:
        if node not in self._names:
            if isinstance(node, Constant):
                self._names[node] = self._constant(node)
            elif isinstance(node, GlobalVar):
                self._names[node] = f"@{node.name_hint}"
            elif isinstance(node, Var):
                self._names[node] = self._new_name(node.name_hint)
        return self._names[node]

    def _new_name(self, hint: str) -> str:
        stem = f"v{len(self._taken)}" if self._is_canonical else hint if hint[:1].isalpha() else f"v{hint}"
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}{number}"
        self._taken.add(name)
        return f"%{name}"

    def _constant(self, constant: Constant) -> str:
        type = constant.checked_type
        if self._is_canonical:
            return f"{type}{{{hashlib.sha256(constant.data.numpy().tobytes()).hexdigest()}}}"
        if not type.shape and type.dtype in _SUFFIXES:
            number = constant.data.numpy().item()
            return f"{number:{'g' if isinstance(number, float) else ''}}{_SUFFIXES[type.dtype]}"
        self.constants.append(constant)
        return f"meta[relay.Constant][{len(self.constants) - 1}] /* ty={type} */"


def as_text(roots: Mapping[str, Expr], show_meta_data: bool, annotate: Callable[[Expr], str] | None) -> str:
    printer = Printer(annotate)
    text = f'#[version = "0.0.5"]\n{printer.text(roots)}\n'
    if not printer.constants:
        return text
    if not show_meta_data:
        return f"{text}\n/* The metadata section is omitted. astext(show_meta_data=True) includes it. */\n"
    entries = [
        {"type": str(each.checked_type), "base64": base64.b64encode(each.data.numpy().tobytes()).decode()}
        for each in printer.constants
    ]
    return f"{text}\n#[metadata]\n{json.dumps({'relay.Constant': entries}, indent=2)}\n"


def _attribute(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    return json.dumps(value) if isinstance(value, str) else str(value)
