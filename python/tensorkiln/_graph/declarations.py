"""What each operator declares in src/ops. src/ir/declaration.h explains the fields."""

from typing import Any, NamedTuple

from .. import _compiler


class Input(NamedTuple):
    name: str
    is_optional: bool
    is_variadic: bool
    has_own_dtype: bool


class Attribute(NamedTuple):
    name: str
    kind: str
    is_optional: bool
    default: Any
    choices: list[str]


class Declaration(NamedTuple):
    name: str
    subject: str
    doc: str
    operands: list[Input]
    attributes: dict[str, Attribute]
    results: list[str]
    traits: list[str]
    onnx: str


DECLARATIONS = {
    name: Declaration(
        name, subject, doc, [Input(*x) for x in operands], {x[0]: Attribute(*x) for x in attributes}, *rest
    )
    for name, subject, doc, operands, attributes, *rest in _compiler.declarations()
}


def has_trait(operator: str, trait: str) -> bool:
    return operator in DECLARATIONS and trait in DECLARATIONS[operator].traits
