"""The operators that are defined by other operators: PyTorch's definitions, ours and the user's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from .._support.errors import InputError
from . import conversions  # noqa: F401 (it fills the table)
from .call import CONVERSIONS, operator_name
from .corners import with_corners
from .definitions import DEFINITIONS

Table = dict[Any, Callable[..., Any]]

# What PyTorch can decompose but leaves alone by default.
_ALSO_DECOMPOSED = """
    _addmm_activation _batch_norm_no_update _native_batch_norm_legit adaptive_max_pool2d adaptive_max_pool3d
    addmv col2im dist embedding_dense_backward max_pool2d_with_indices_backward
    narrow_copy native_batch_norm native_group_norm_backward native_layer_norm_backward permute_copy
    tril_indices triu_indices unbind_copy view_copy
"""

_USERS: Table = {}


def for_export() -> Table:
    return {**with_corners(_with_ours(dict(torch.export.default_decompositions().items()))), **_USERS}


def for_compile(overrides: Table) -> Table:
    return {**_with_ours(_core()), **overrides, **_USERS}


def register_for_user(operator: Any) -> Callable[[Any], Any]:
    if isinstance(operator, torch.library.CustomOpDef):
        operator = operator._opoverload
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = [getattr(operator, name) for name in operator.overloads()]
    elif isinstance(operator, torch._ops.OpOverload):
        overloads = [operator]
    else:
        raise InputError(f"a conversion is for an operator such as torch.ops.mine.swish, not {operator!r}")

    def register(function: Any) -> Any:
        if not callable(function):
            raise InputError(f"a conversion is a function, not {function!r}")
        _USERS.update({overload: function for overload in overloads if not overload._schema.is_mutable})
        return function

    if all(overload._schema.is_mutable for overload in overloads):
        raise InputError(f"{operator} changes its arguments; a conversion needs an operator that does not")
    return register


def _with_ours(defaults: Table) -> Table:
    table = {**defaults, **_extras(), **DEFINITIONS}
    return {**{op: rule for op, rule in table.items() if operator_name(op) not in CONVERSIONS}, **_USERS}


@functools.cache
def _core() -> Table:
    return dict(core_aten_decompositions().items())


@functools.cache
def _extras() -> Table:
    return dict(get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()]))
