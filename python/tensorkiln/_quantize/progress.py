"""Loops that move the progress bar."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from .. import _compiler

_Item = TypeVar("_Item")


def showing(stage: str, items: Sequence[_Item]) -> Iterator[_Item]:
    for done, item in enumerate(items):
        _compiler.show_progress(stage, done, len(items))
        yield item
