"""The files that follow from the operators' declarations. Running this module writes them."""

import inspect
import re
import sys

from helpers.paths import ROOT
from tensorkiln import ops
from tensorkiln._graph.declarations import DECLARATIONS

STUB = """\
# Written by scripts/operator-page.
# fmt: off
# ruff: noqa: E501

from collections.abc import Sequence
from math import inf
from typing import Any, Literal

from numpy.typing import DTypeLike

from .._graph.value import Dimension, Operand, Value
from ._windows import Padding, Steps

__all__: list[str]

"""
TABLE_HEAD = "| Kind | Functions of `tensorkiln.ops` |\n|---|---|\n"


def subject_of(name):
    declaration = DECLARATIONS.get(name.rstrip("_"))
    return (
        declaration.subject if declaration else sys.modules[getattr(ops, name).__wrapped__.__module__].SUBJECT
    )


class Verbatim(str):
    __repr__ = str.__str__


def stub_line(name):
    signature = inspect.signature(getattr(ops, name))
    parameters = [
        each.replace(annotation=Verbatim(each.annotation)) for each in signature.parameters.values()
    ]
    return f"def {name}{inspect.Signature(parameters)} -> {signature.return_annotation}: ...\n"


def table():
    rows = {}
    for name in ops.__all__:
        rows.setdefault(subject_of(name), []).append(f"`{name}`")
    return TABLE_HEAD + "".join(f"| {subject} | {', '.join(rows[subject])} |\n" for subject in sorted(rows))


def contents():
    page = ROOT / "docs/building.md"
    return {
        ROOT / "python/tensorkiln/ops/__init__.pyi": STUB + "".join(map(stub_line, ops.__all__)),
        page: re.sub(re.escape(TABLE_HEAD) + r"(\|.*\n)*", table(), page.read_text()),
    }


if __name__ == "__main__":
    for path, text in contents().items():
        path.write_text(text)
