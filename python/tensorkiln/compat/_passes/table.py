"""The level and the native name of each of TVM's passes."""

from typing import NamedTuple


class Entry(NamedTuple):
    level: int
    native: str
    # Whether `relay.build` has it, so that a PassContext can require or disable it there.
    is_in_build: bool = False


PASSES = {
    "BackwardFoldScaleAxis": Entry(3, "backward_fold_scale_axis"),
    "CombineParallelBatchMatmul": Entry(4, "combine_parallel_batch_matmul", True),
    "CombineParallelConv2D": Entry(4, "combine_parallel_conv2d", True),
    "CombineParallelDense": Entry(4, "combine_parallel_dense", True),
    "DeadCodeElimination": Entry(1, "dead_code_elimination"),
    "DefuseOps": Entry(3, "defuse_ops"),
    "DivToMul": Entry(0, "div_to_mul"),
    "DynamicToStatic": Entry(2, "dynamic_to_static"),
    "EliminateCommonSubexpr": Entry(3, "eliminate_common_subexpr", True),
    "EtaExpand": Entry(1, "eta_expand"),
    "FakeQuantizationToInteger": Entry(0, "fake_quantization_to_integer"),
    "FastMath": Entry(4, "fast_math", True),
    "FirstOrderGradient": Entry(0, "first_order_gradient"),
    "FlattenAtrousConv": Entry(0, "flatten_atrous_conv", True),
    "FoldConstant": Entry(2, "fold_constant", True),
    "FoldExplicitPadding": Entry(0, "fold_explicit_padding"),
    "FoldScaleAxis": Entry(3, "fold_scale_axis", True),
    "ForwardFoldScaleAxis": Entry(3, "forward_fold_scale_axis", True),
    "FuseOps": Entry(0, "fuse_ops", True),
    "InferType": Entry(0, "infer_type"),
    "Inline": Entry(1, "inline"),
    "LambdaLift": Entry(1, "lambda_lift"),
    "LazyGradientInit": Entry(2, "lazy_gradient_init"),
    "ManifestLifetimes": Entry(0, "manifest_lifetimes"),
    "MergeCompilerRegions": Entry(0, "merge_compiler_regions"),
    "PartialEvaluate": Entry(1, "partial_evaluate"),
    "PartitionGraph": Entry(0, "partition_graph"),
    "RemoveUnusedFunctions": Entry(1, "remove_unused_functions"),
    "SimplifyExpr": Entry(0, "simplify_expr", True),
    "SimplifyInference": Entry(0, "simplify_inference", True),
    "ToMixedPrecision": Entry(0, "to_mixed_precision"),
}
