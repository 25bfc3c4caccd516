"""Keeps interpolation whole while AOTAutograd traces.

PyTorch would replace it with Python definitions, before any table of decompositions is asked. Those are slow,
and for a scale factor such as 2.04 they pick other pixels than eager PyTorch does.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

from ..conversions.sampling import SMALL_IMAGE, has_many_channels_last

_NAMES = (
    *(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)
_KEYS = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def keeping_interpolation() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _NAMES:
            packet = getattr(torch.ops.aten, name)
            if definition := packet.vec.py_kernels.get(DispatchKey.Autograd):
                whole = functools.partial(_interpolate, packet.default, definition)
                stack.enter_context(_using_kernels(packet.vec, dict.fromkeys(_KEYS, whole)))
                stack.enter_context(_using_kernels(packet.default, {}))
        yield


def _interpolate(whole: Any, definition: Callable[..., Any], x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
    *options, factors = rest
    results = upsample_compute_output_size(x.shape, sizes, factors)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return whole(x, results, *options, *(factors or ()))
    # The gradient of the definition can be compiled, and for any size.
    return definition(x, sizes, *options, factors and _heeded_factors(whole.name(), x, results, factors))


def _heeded_factors(name: str, x: torch.Tensor, results: list[int], factors: list[float]) -> list[float]:
    """Some of PyTorch's kernels ignore a factor if the size stays or doubles; see conversions/sampling.py."""
    if not x.is_cpu or all(factor % 1 == 0 for factor in factors):
        return factors
    multiples: tuple[int, ...] = (1,) if "linear" in name else ()
    is_small = len(results) == 2 and sum(results) <= SMALL_IMAGE
    if "::upsample_nearest" in name and (is_small or has_many_channels_last(x)):
        multiples = 1, 2
    return [
        next((float(multiple) for multiple in multiples if new == multiple * old), factor)
        for old, new, factor in zip(x.shape[2:], results, factors, strict=True)
    ]


@contextlib.contextmanager
def _using_kernels(operator: Any, kernels: dict[DispatchKey, Any]) -> Iterator[None]:
    def install(table: dict[DispatchKey, Any]) -> None:
        operator.py_kernels.clear()
        operator.py_kernels.update(table)
        operator._dispatch_cache.clear()

    before = dict(operator.py_kernels)
    install({**{key: kernel for key, kernel in before.items() if key not in _KEYS}, **kernels})
    try:
        yield
    finally:
        install(before)
