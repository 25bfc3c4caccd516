"""Passes on graphs as the ONNX importer spells them, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

import tensorkiln as kiln
from helpers.onnx_models import assert_matches, onnxruntime_session, parse
from helpers.rewriting import operators
from tensorkiln import passes

RANDOM = np.random.default_rng(0)
SHAPES = {
    **dict.fromkeys(["w", "w2"], (6, 4, 3, 3)),
    **dict.fromkeys(["m", "m2", "m3"], (5, 8)),
    **dict.fromkeys(["p", "p2", "p3"], (2, 8, 3)),
    "b": (6,),
    "mean": (6,),
    "row": (5,),
    "s": (6, 1, 1),
    "inner": (4,),
}
CONSTANTS = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
CONSTANTS |= {f"positive_{name}": abs(CONSTANTS[name]) + 0.5 for name in ("b", "s", "row", "inner")}
CONSTANTS["one"] = np.float32(1)
IMAGE = (2, 4, 8, 8)


def rewritten(rewrite, shape, body):
    """The operators after the pass, whose result must compute what the model does."""
    model = parse(f"(float[n, {str(list(shape[1:]))[1:]} x) => (y) {{ {body} }}")
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(CONSTANTS[name]), name) for name in sorted(read & set(CONSTANTS))
    )
    feed = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
    module = rewrite(kiln.from_onnx(model))
    assert kiln.parse(str(module)) == module
    assert_matches(kiln.interpret(module, feed), onnxruntime_session(model).run(None, feed))
    return operators(module)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("y = BatchNormalization(c, positive_b, b, mean, positive_b)", {}),
        ("r = Relu(c) y = Mul(r, positive_s)", {"relu": 1}),
        ("r = Relu(c) y = Mul(r, s)", {"relu": 1, "mul": 1}),
        ("r = Relu(c) y = Mul(r, positive_b)", {"relu": 1, "mul": 1}),
        ("r = MaxPool<kernel_shape=[2, 2]>(c) y = Div(r, positive_s)", {"max_pool": 1}),
        ("d = Conv(x, w2) e = Sub(c, d) y = Mul(s, e)", {"conv": 2, "sub": 1}),
        (
            "d = Conv(x, w2) e = Add(c, d) f = Add(e, s) r = Relu(f) y = Mul(r, positive_s)",
            {"conv": 2, "add": 2, "relu": 1},
        ),
        ("r = Relu(c) e = Mul(r, positive_s) y = Add(e, r)", {"relu": 1, "mul": 1, "add": 1}),
        ("t = Tanh(c) e = Add(c, t) y = Mul(e, s)", {"tanh": 1, "add": 1, "mul": 1}),
    ],
)
def test_scales_after_a_convolution(body, left):
    assert rewritten(passes.fold_scale_axis, IMAGE, f"c = Conv(x, w, b) {body}") == {"conv": 1, **left}


def test_a_scale_after_a_dense_layer_and_a_relu():
    body = "d = Gemm<transB=1>(x, m, row) r = Relu(d) y = Mul(r, positive_row)"
    assert rewritten(passes.fold_scale_axis, (3, 8), body) == {"matmul": 1, "add": 1, "relu": 1}


@pytest.mark.parametrize("rewrite", [passes.fold_scale_axis, passes.forward_fold_scale_axis])
def test_a_batch_norm_before_a_convolution(rewrite):
    body = (
        "n = BatchNormalization(x, positive_inner, inner, inner, positive_inner) r = Relu(n) y = Conv(r, w)"
    )
    assert rewritten(rewrite, IMAGE, body) == {"add": 1, "relu": 1, "conv": 1}


@pytest.mark.parametrize(
    ("rewrite", "shape", "product", "weights"),
    [
        (passes.combine_parallel_dense, (3, 8), "Gemm<transB=1>", "m"),
        (passes.combine_parallel_dense, (8, 3), "Gemm<transA=1, transB=1>", "m"),
        (passes.combine_parallel_batch_matmul, (2, 4, 8), 'Einsum<equation="bij,bjk->bik">', "p"),
    ],
)
def test_branches_that_each_have_their_own_view_of_the_input(rewrite, shape, product, weights):
    branches = " ".join(f"y_{end} = {product}(x, {weights}{end})" for end in ("", "2", "3"))
    assert rewritten(rewrite, shape, f"{branches} y = Concat<axis=1>(y_, y_2, y_3)")["matmul"] == 1


@pytest.mark.parametrize("rewrite", [passes.simplify_expr, passes.lazy_gradient_init])
@pytest.mark.parametrize(
    "body", ["z = ConstantOfShape(size) y = Add(x, z)", "z = Expand(one, size) y = Mul(z, x)"]
)
def test_zeros_and_ones_of_a_symbolic_shape(rewrite, body):
    assert rewritten(rewrite, IMAGE, f"size = Shape(x) {body}") == {}
