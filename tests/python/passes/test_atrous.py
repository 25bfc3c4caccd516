"""flatten_atrous_conv, on the ways in which space-to-batch and batch-to-space are written."""

import numpy as np
import pytest
from onnx import numpy_helper

import tensorkiln as kiln
from helpers.building import build, interpret, noise
from helpers.onnx_models import assert_matches, onnxruntime_session, parse
from helpers.rewriting import assert_rewrites, checked, convolve, operators
from tensorkiln import ops, passes

# Where the block's row, its column, the sample, the row, the column and the channel go.
RIGHT_WAY_BACK = (2, 4, 0, 1, 3, 5)
NONE = [(0, 0), (0, 0)]


def test_text():
    assert_rewrites(
        passes.flatten_atrous_conv,
        "%x: f32[1, 3, 5], %w: f32[4, 3, 3]",
        """%padded = pad(%x, f32[]{0}) before=[0, 0, 2] after=[0, 0, 3]
           %a = reshape(%padded) shape=[3, 5, 2]  %b = transpose(%a) permutation=(2, 0, 1)
           %c = conv(%b, %w) groups=1
           %d = transpose(%c) permutation=(1, 2, 0)  %e = reshape(%d) shape=[1, 4, 6]
           %y = slice(%e) starts=[0, 0, 0] steps=[1, 1, 1] sizes=[1, 4, 5]  return %y""",
        "%y = conv(%x, %w) groups=1 strides=(1) dilations=(2) pads_before=[2] pads_after=[2]  return %y",
    )


def atrous(x, weights, block, pads, crops, *, fill=0, back=RIGHT_WAY_BACK, **options):
    """As TensorFlow defines it, on channels-last data."""
    rows, columns = block
    x = ops.pad(x, [0, *pads, 0], fill)
    n, h, w, c = x.shape
    x = ops.transpose(ops.reshape(x, [n, h // rows, rows, w // columns, columns, c]), [2, 4, 0, 1, 3, 5])
    x = ops.reshape(x, [n * rows * columns, h // rows, w // columns, c])
    y = ops.transpose(ops.conv(ops.transpose(x, [0, 3, 1, 2]), weights, **options), [0, 2, 3, 1])
    _, h, w, c = y.shape
    y = ops.transpose(ops.reshape(y, [rows, columns, n, h, w, c]), [back.index(axis) for axis in range(6)])
    y = ops.reshape(y, [n, h * rows, w * columns, c])
    return y[:, crops[0][0] : h * rows - crops[0][1], crops[1][0] : w * columns - crops[1][1]]


@pytest.mark.parametrize(
    ("shape", "block", "padding", "crops", "options"),
    [
        ((2, 7, 8, 4), (2, 2), [(2, 3), (2, 2)], [(0, 1), (0, 0)], {}),
        ((1, 7, 8, 4), (3, 2), [(3, 5), (2, 2)], [(1, 2), (3, 0)], {"bias": noise(6)}),
        ((3, 6, 6, 1), (2, 2), NONE, NONE, {}),
        ((2, 8, 5, 2), (2, 1), NONE, [(2, 1), (0, 1)], {"groups": 2}),
        ((2, 12, 12, 4), (2, 2), NONE, NONE, {"dilations": 2, "padding": 1}),
    ],
)
def test_the_steps_become_one_dilated_convolution(shape, block, padding, crops, options):
    x, groups = noise(*shape), options.get("groups", 1)
    weights = noise(6, shape[3] // groups, 3, 3)

    def oracle(x):
        pads = np.add(padding, options.get("padding", 0) * np.array(block)[:, None])
        dilation = np.multiply(block, options.get("dilations", 1))
        y = convolve(
            x.transpose(0, 3, 1, 2),
            weights,
            options.get("bias"),
            padding=pads,
            dilation=dilation,
            groups=groups,
        )
        (top, bottom), (left, right) = crops
        return y[:, :, top : y.shape[2] - bottom, left : y.shape[3] - right].transpose(0, 2, 3, 1)

    module = build(lambda _, x: atrous(x, weights, block, padding, crops, **options), x)
    found = checked(passes.flatten_atrous_conv(module), oracle, x)
    assert found["conv"] == 1
    assert found["pad"] == found["slice"] == 0
    assert found["reshape"] <= (shape[3] == 1)


@pytest.mark.parametrize(
    ("options", "is_flattened"),
    [
        ({"strides": 2}, False),
        ({"back": (4, 2, 0, 1, 3, 5)}, True),
        ({"back": (1, 3, 0, 2, 4, 5)}, True),
        ({"fill": 5}, True),
    ],
    ids=["strided", "blocks swapped", "blocks outermost", "padded with fives"],
)
def test_lookalikes_keep_their_meaning(options, is_flattened):
    x = noise(2, 12, 12, 3)
    module = build(lambda _, x: atrous(x, noise(4, 3, 3, 3), (2, 2), [(1, 1), (1, 1)], NONE, **options), x)
    flattened = passes.flatten_atrous_conv(module)
    assert (flattened != module) == is_flattened
    assert_matches(interpret(flattened, x), interpret(module, x))


def test_two_layers_as_converted_from_tensorflow():
    """Converters write the blocks as SpaceToDepth and DepthToSpace, with batch and channels swapped."""

    def layer(x, y):
        return f"""
          {y}0 = Pad({x}, pads)
          {y}1 = Transpose<perm=[3, 0, 1, 2]>({y}0)  {y}2 = SpaceToDepth<blocksize=2>({y}1)
          {y}3 = Transpose<perm=[1, 2, 3, 0]>({y}2)  {y}4 = Transpose<perm=[0, 3, 1, 2]>({y}3)
          {y}5 = Conv({y}4, w)
          {y}6 = Transpose<perm=[0, 2, 3, 1]>({y}5)  {y}7 = Transpose<perm=[3, 0, 1, 2]>({y}6)
          {y}8 = DepthToSpace<blocksize=2>({y}7)  {y}9 = Transpose<perm=[1, 2, 3, 0]>({y}8)
          {y} = Slice({y}9, starts, ends, axes)"""

    model = parse(f"""(float[n, 7, 9, 3] x) => (float[n, 7, 9, 3] y)
        <int64[8] pads = {{0, 2, 2, 0, 0, 3, 3, 0}}, int64[2] starts = {{0, 0}}, int64[2] ends = {{7, 9}},
         int64[2] axes = {{1, 2}}> {{ {layer("x", "h")} {layer("h", "y")} }}""")
    model.graph.initializer.append(numpy_helper.from_array(noise(3, 3, 3, 3), "w"))
    module = passes.flatten_atrous_conv(kiln.from_onnx(model))
    checked(module, lambda x: onnxruntime_session(model).run(None, {"x": x}), noise(2, 7, 9, 3))
    assert operators(passes.simplify_expr(module)) == {"conv": 2, "transpose": 2}
