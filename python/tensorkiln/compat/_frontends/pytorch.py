"""`from_pytorch`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import tensorkiln as kiln

from .._errors import NotSupported, TVMError, as_tvm_errors
from .._ir.module import IRModule, from_native
from .._ir.types import dtype_name
from .._native import Native
from .._runtime.arrays import NDArray, array, numpy_dtype
from .._trees import named_leaves, outline_of_names


@as_tvm_errors()
def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: object = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    preserve_pytorch_scopes: bool = False,
) -> tuple[IRModule, dict[str, NDArray]]:
    if not isinstance(script_module, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise TypeError(
            f"from_pytorch takes the result of torch.jit.trace or script, not {type(script_module).__name__}"
        )
    if custom_convert_map:
        raise NotSupported(
            "from_pytorch cannot take custom_convert_map\n  hint: use tensorkiln.register_torch_conversion"
        )
    is_module = isinstance(script_module, torch.jit.ScriptModule)
    entries = script_module.state_dict() if is_module else {}
    state = {name: entry for name, entry in entries.items() if isinstance(entry, torch.Tensor)}
    kinds = [value.type() for value in script_module.graph.inputs()][is_module:]
    if len(input_infos) > len(kinds) or not all(
        isinstance(info, tuple | list) and len(info) == 2 for info in input_infos
    ):
        raise TVMError(
            f"input_infos must list a (name, shape) for each of {len(kinds)} inputs, not be {input_infos}"
        )
    with torch.device(next((tensor.device for tensor in state.values()), "cpu")):
        examples = [
            _example(name, info, kind, default_dtype)
            for (name, info), kind in zip(input_infos, kinds, strict=False)
        ]
    # Relay has no marks on gradients, and they would stand between the calls that a script looks for.
    module = kiln.passes.drop_gradient_marks(kiln.from_torch(script_module, examples, weights_as_inputs=True))
    if module.state:
        raise NotSupported(
            f"the model updates its buffers {list(module.state)}, and a Relay module has no state\n"
            "  hint: tensorkiln.from_torch makes state of them"
        )

    native = Native(module, outline_of_names(module.output_names))
    names = [
        leaf
        for (name, _), example in zip(input_infos, examples, strict=True)
        for leaf, _ in named_leaves(name, example)
    ]
    weights = {
        name.replace(".", "_") if use_parser_friendly_name else name: state[name]
        for name in native.input_names[len(names) :]
    }
    return from_native(native.with_input_names([*names, *weights])), {
        name: _copy(tensor) for name, tensor in weights.items()
    }


def _example(name: str, info: Any, kind: Any, default_dtype: str) -> Any:
    """`info` is a shape, a (shape, dtype), or for a tuple or a list one of those for each element."""
    if isinstance(kind, torch._C.TupleType | torch._C.ListType):
        kinds = (
            kind.elements() if isinstance(kind, torch._C.TupleType) else [kind.getElementType()] * len(info)
        )
        return tuple(
            _example(name, part, each, default_dtype) for part, each in zip(info, kinds, strict=True)
        )
    shape, dtype = info if len(info) == 2 and isinstance(info[1], str) else (info, None)
    shape = [int(size) for size in shape]
    is_traced = isinstance(kind, torch._C.TensorType) and kind.sizes() is not None
    if is_traced and shape != kind.sizes():
        raise TVMError(f'the shape {shape} of the input "{name}" differs from the traced one, {kind.sizes()}')
    if dtype is None and is_traced:
        return torch.zeros(shape, dtype=kind.dtype())
    return torch.zeros(shape, dtype=getattr(torch, dtype_name(dtype or default_dtype)))


def _copy(tensor: Any) -> NDArray:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return array(tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16")))
    return array(tensor.numpy())
