"""The windows of a pool. In `ceil_mode` TVM keeps a last one that starts in the padding after the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Windows(NamedTuple):
    """The fields are the arguments of the native pools."""

    kernel: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[tuple[int, int]]
    dilations: Sequence[int]
    ceil_mode: bool

    def in_floor_mode(self) -> Windows:
        """TVM's windows, with the overhang of the last as more padding."""
        padding = [
            (before, after + (stride - 1) * self.ceil_mode)
            for (before, after), stride in zip(self.padding, self.strides, strict=True)
        ]
        return self._replace(padding=padding, ceil_mode=False)

    def are_native(self, sizes: Sequence[Any]) -> bool:
        """Whether each of TVM's windows is sure to hold an element. The native pools then mean the same."""
        if any(len(each) != len(sizes) for each in self[:4]) or min(self.strides) < 1:
            return True  # They say what is wrong.
        axes = zip(sizes, *self.in_floor_mode()[:4], strict=True)
        return all(_hold_elements(*axis) for axis in axes)


def _hold_elements(size: Any, kernel: int, stride: int, padding: tuple[int, int], dilation: int) -> bool:
    (before, after), span = padding, (kernel - 1) * dilation + 1
    if not isinstance(size, int):
        return max(before, after) < (span if dilation == 1 else 1)
    last_start = (before + size + after - span) // stride * stride
    return before < span and last_start < before + size and (before == 0 or dilation <= size)
