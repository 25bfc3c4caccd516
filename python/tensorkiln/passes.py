"""Rewrites of the graph. Each accepts any module, leaves it unchanged and returns a new, verified one.

>>> module = kiln.passes.fold_constant(kiln.from_onnx("model.onnx"))
"""

from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._driver.passes import annotate_by_function as _annotate
from ._driver.passes import run_pass as _run
from ._module import Module as _Module

if _TYPE_CHECKING:
    from numpy.typing import DTypeLike as _DTypeLike

    from ._graph.nodes import Node as _Node


def annotate_target(
    module: _Module,
    backend: str = "blas",
    claims: _Sequence[str] | _Callable[["_Node"], object] = ("matmul:float32",),
) -> _Module:
    """Puts each node that an external back end claims into a region of its own.

    `claims` lists operators, each with the dtype of its result if that matters, or is a function of a `Node`.
    """
    if callable(claims):
        return _annotate(module, backend, claims)
    return _run("annotate_target", module, backend=backend, claims=claims)


def backward_fold_scale_axis(module: _Module) -> _Module:
    """Moves a channel scale after a convolution or matrix product into its constant weights."""
    return _run("backward_fold_scale_axis", module)


def combine_parallel_batch_matmul(module: _Module, min_num_branches: int = 3) -> _Module:
    """Makes one product of batched products that share their left operand, and slices its result."""
    return _run("combine_parallel_batch_matmul", module, min_num_branches=min_num_branches)


def combine_parallel_conv2d(module: _Module, min_num_branches: int = 3) -> _Module:
    """Makes one wider convolution of like convolutions of one input, and slices its result."""
    return _run("combine_parallel_conv2d", module, min_num_branches=min_num_branches)


def combine_parallel_dense(module: _Module, min_num_branches: int = 3, to_batch: bool = True) -> _Module:
    """Makes one product of the dense layers of one input: a batched one, or else a wider one."""
    return _run("combine_parallel_dense", module, min_num_branches=min_num_branches, to_batch=to_batch)


def dead_code_elimination(module: _Module) -> _Module:
    """Removes the nodes and the results of blocks that no output needs. Run-time checks of sizes stay."""
    return _run("dead_code_elimination", module)


def defuse_ops(module: _Module) -> _Module:
    """Undoes `fuse_ops`: the nodes of each fused region stand alone again."""
    return _run("defuse_ops", module)


def div_to_mul(module: _Module) -> _Module:
    """Turns a float division by a constant into a multiplication. A zero or extreme divisor stays."""
    return _run("div_to_mul", module)


def drop_gradient_marks(module: _Module) -> _Module:
    """Replaces each `with_gradient` by its value, for a module that will not be differentiated."""
    return _run("drop_gradient_marks", module)


def dynamic_to_static(module: _Module) -> _Module:
    """Makes sizes static that are read from tensors whose elements are known, and the types that follow."""
    return _run("dynamic_to_static", module)


def eliminate_common_subexpr(module: _Module) -> _Module:
    """Merges equal constants, and nodes that apply one operator to the same inputs and attributes."""
    return _run("eliminate_common_subexpr", module)


def eta_expand(module: _Module) -> _Module:
    """Turns a global function that is used as a value into a local function that calls it."""
    return _run("eta_expand", module)


def fake_quantization_to_integer(module: _Module) -> _Module:
    """Turns dequantize, convolve or multiply, quantize into integer arithmetic that accumulates in int32."""
    return _run("fake_quantization_to_integer", module)


def fast_math(module: _Module) -> _Module:
    """Lets exp, tanh and erf be off by 2e-5, also in softmax, sigmoid and gelu, which makes them cheaper."""
    return _run("fast_math", module)


def first_order_gradient(module: _Module) -> _Module:
    """Reverse-mode differentiation: the outputs are followed by the gradients of the float inputs."""
    return _run("first_order_gradient", module)


def flatten_atrous_conv(module: _Module) -> _Module:
    """Turns space-to-batch, convolution, batch-to-space into one dilated convolution."""
    return _run("flatten_atrous_conv", module)


def fold_constant(module: _Module) -> _Module:
    """Evaluates the nodes whose inputs are constant, unless that would enlarge a large constant."""
    return _run("fold_constant", module)


def fold_explicit_padding(module: _Module) -> _Module:
    """Moves a pad into the convolution or pooling that reads it, if that one pads with the same value."""
    return _run("fold_explicit_padding", module)


def fold_scale_axis(module: _Module) -> _Module:
    """Folds constants, and moves channel scales after and before a product into its constant weights."""
    return _run("fold_scale_axis", module)


def forward_fold_scale_axis(module: _Module) -> _Module:
    """Moves a channel scale before a convolution or matrix product into its constant weights."""
    return _run("forward_fold_scale_axis", module)


def fuse_ops(module: _Module, max_depth: int = 256) -> _Module:
    """Shows the groups that the compiler fuses, as regions of at most `max_depth` nodes."""
    return _run("fuse_ops", module, max_depth=max_depth)


def infer_type(module: _Module) -> _Module:
    """Checks every type and derives it again. A size that was left open becomes exact where it can."""
    return _run("infer_type", module)


def inline(module: _Module) -> _Module:
    """Replaces calls by the bodies of the functions, unless those are recursive or marked to stay."""
    return _run("inline", module)


def lambda_lift(module: _Module) -> _Module:
    """Turns each local function into a global one that takes what it captured as parameters."""
    return _run("lambda_lift", module)


def lazy_gradient_init(module: _Module) -> _Module:
    """Keeps tensors of zeros and ones symbolic, so that they are neither stored nor added."""
    return _run("lazy_gradient_init", module)


def manifest_lifetimes(module: _Module) -> _Module:
    """Adds a `kill` after the last use of each value."""
    return _run("manifest_lifetimes", module)


def merge_compiler_regions(module: _Module) -> _Module:
    """Merges neighbouring regions of one external back end, where that makes no cycle."""
    return _run("merge_compiler_regions", module)


def partial_evaluate(module: _Module) -> _Module:
    """Runs what constants decide: nodes, branches, recursions and short loops. Applies known functions."""
    return _run("partial_evaluate", module)


def partition_graph(module: _Module) -> _Module:
    """Turns each region of an external back end into a global function that names that back end."""
    return _run("partition_graph", module)


def remove_unused_functions(module: _Module) -> _Module:
    """Removes the global functions that the main graph cannot reach."""
    return _run("remove_unused_functions", module)


def simplify_expr(module: _Module) -> _Module:
    """Drops what changes nothing, such as x + 0, and merges chains of views and of lossless casts."""
    return _run("simplify_expr", module)


def simplify_inference(module: _Module) -> _Module:
    """Turns batch normalisation into a multiplication and an addition, and expands the other norms."""
    return _run("simplify_inference", module)


def to_mixed_precision(module: _Module, dtype: "_DTypeLike" = "float16") -> _Module:
    """Computes products in `dtype`, float16 or bfloat16, and accumulates them in float32."""
    from ._graph.types import dtype_name

    return _run("to_mixed_precision", module, dtype=dtype if isinstance(dtype, str) else dtype_name(dtype))
