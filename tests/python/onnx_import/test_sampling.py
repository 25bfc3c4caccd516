"""Resizing, warping and pooling of regions, against ONNX Runtime and PyTorch."""

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.onnx_models import (
    assert_matches,
    check_model,
    check_operator,
    floats,
    integers,
    onnxruntime_session,
    parse,
)

TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def singles(*values):
    return np.array(values, dtype=np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_resize_to_nearest(seed):
    rng = np.random.default_rng(seed)
    x = floats(rng, 2, 3, *rng.integers(4, 12, 2))
    scales = singles(1, 1, *rng.choice([0.3, 0.5, 0.7, 1.25, 1.7, 2, 3], 2))
    target = [scales] if seed % 3 else [None, integers(2, 3, *rng.integers(1, 20, 2))]
    check_operator(
        "Resize",
        [x, None, *target],
        coordinate_transformation_mode=TRANSFORMS[seed % 5],
        nearest_mode=ROUNDINGS[seed % 4],
    )


@pytest.mark.parametrize("seed", range(20))
def test_resize_by_interpolation(seed):
    rng = np.random.default_rng(seed)
    x = floats(rng, 2, 3, *rng.integers(4, 12, 2))
    scales = singles(1, 1, *rng.choice([0.3, 0.5, 0.7, 1.25, 1.7, 2], 2))
    target = [scales] if seed % 3 else [None, integers(2, 3, *rng.integers(1, 20, 2))]
    check_operator(
        "Resize",
        [x, None, *target],
        mode=("linear", "cubic")[seed % 2],
        coordinate_transformation_mode=TRANSFORMS[seed % 5],
        exclude_outside=seed % 4 == 1,
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(3, 29), (1, 7)])
def test_antialiased_resize_matches_pytorch(mode, size):
    x = floats(np.random.default_rng(0), 1, 2, 17, 20)
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), size, mode=f"bi{mode}", antialias=True)
    options = {"mode": mode, "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5, "axes": [-2, -1]}
    check_operator("Resize", [x, None, None, integers(*size)], expected=[expected], **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("operator", "opset", "scale"), [("Upsample", 9, 1.6), ("Resize", 10, 0.6)])
def test_old_resizing(operator, opset, scale, mode):
    x = floats(np.random.default_rng(0), 1, 2, 5, 7)
    check_operator(operator, [x, singles(1, 1, 2, scale)], opset=opset, mode=mode)


def test_resize_keeps_infinity_in_its_channel():
    x = np.stack([np.full((2, 2), np.inf), np.ones((2, 2))]).astype(np.float32)[None]
    expected = x.repeat(2, 2).repeat(2, 3)
    check_operator("Resize", [x, None, singles(1, 1, 2, 2)], expected=[expected], mode="linear")


def test_resize_of_an_empty_batch():
    x, expected = np.zeros((0, 2, 3, 3), np.float32), np.zeros((0, 2, 4, 6), np.float32)
    check_operator("Resize", [x, None, singles(1, 1, 1.5, 2)], expected=[expected], mode="cubic")


def test_one_resize_serves_every_size():
    model = parse("""(float[n, 4, h, w] x) => (float[n, 4, ?, ?] y) <float[4] s = {1, 1, 0.7, 2}> {
        y = Resize<mode = "linear">(x, "", s) }""")
    rng = np.random.default_rng(0)
    check_model(model, *({"x": floats(rng, n, 4, h, w)} for n, h, w in [(1, 10, 1), (3, 37, 21)]))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("aligned", [False, True])
def test_grid_sample_matches_pytorch(mode, padding, aligned):
    rng = np.random.default_rng(0)
    x, grid = floats(rng, 2, 3, 1 if aligned else 4, 5), 2 * floats(rng, 2, 3, 7, 2)
    name = mode if mode == "nearest" else f"bi{mode}"
    expected = torch.nn.functional.grid_sample(*map(torch.from_numpy, (x, grid)), name, padding, aligned)
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    check_operator("GridSample", [x, grid], expected=[expected], **options)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_grid_stays_inside_the_data(padding):
    model = parse(f"""(float[1, 1, 2, 2] x, float[1, 1, 6, 2] grid) => (float[1, 1, 1, 6] y) {{
        y = GridSample<padding_mode = "{padding}">(x, grid) }}""")
    grid = singles(np.nan, np.inf, -np.inf, 1e30, -1e30, 0).repeat(2).reshape(1, 1, 6, 2)
    feed = {"x": np.ones((1, 1, 2, 2), np.float32), "grid": grid}
    (y,) = kiln.compile(model).run(feed)
    np.testing.assert_array_equal(y, kiln.interpret(kiln.from_onnx(model), feed)[0])
    np.testing.assert_array_equal(y.ravel()[3:], [padding != "zeros", padding != "zeros", 1])


def boxes_in(rng, count, size):
    corners = rng.uniform(-3, size, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0, size, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    count = 0 if seed == 7 else 5
    check_operator(
        "RoiAlign",
        [floats(rng, 2, 19, 9, 11), boxes_in(rng, count, 20), rng.integers(0, 2, count)],
        mode="max" if seed % 3 == 2 else "avg",
        coordinate_transformation_mode=("half_pixel", "output_half_pixel")[seed // 4],
        sampling_ratio=(2, 0)[seed % 2],
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
    )


@pytest.mark.parametrize("seed", range(3))
def test_max_roi_pool(seed):
    rng = np.random.default_rng(seed)
    regions = np.hstack([rng.integers(0, 2, (6, 1)), boxes_in(rng, 6, 20)]).astype(np.float32)
    check_operator("MaxRoiPool", [floats(rng, 2, 3, 9, 11), regions], pooled_shape=[2, 3], spatial_scale=0.5)


def test_deformable_convolution_with_groups():
    rng = np.random.default_rng(0)
    x, weights, bias = floats(rng, 2, 4, 6, 7), floats(rng, 6, 2, 2, 3), floats(rng, 6)
    offsets, mask = 2 * floats(rng, 2, 24, 4, 5), floats(rng, 2, 12, 4, 5)
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 1, 1], "group": 2, "offset_group": 2}
    check_operator("DeformConv", [x, weights, offsets, bias, mask], **geometry)


@pytest.mark.parametrize("seed", range(4))
def test_col2im_matches_pytorch(seed):
    rng = np.random.default_rng(seed)
    kernel, dilations, pads, strides = (rng.integers(1, 4, 2).tolist() for _ in range(4))
    patches = torch.nn.functional.unfold(
        torch.from_numpy(floats(rng, 2, 3, 7, 8)), kernel, dilations, pads, strides
    )
    expected = torch.nn.functional.fold(patches, (7, 8), kernel, dilations, pads, strides)
    geometry = {"dilations": dilations, "pads": pads * 2, "strides": strides}
    check_operator("Col2Im", [patches, integers(7, 8), integers(*kernel)], expected=[expected], **geometry)


@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (3, 0.4), (21, 0.75)])
def test_local_response_norm(size, beta):
    check_operator("LRN", [floats(np.random.default_rng(0), 2, 7, 3, 5)], size=size, alpha=0.5, beta=beta)


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "message"),
    [
        ("Resize", [None, singles(1, 1, 0, 2)], {}, "positive scales"),
        ("Resize", [None, singles(2, 2)], {}, "has 2 scales or sizes instead of 4"),
        ("Resize", [], {}, "either scales or sizes"),
        ("GridSample", [np.zeros((1, 2, 2, 3), np.float32)], {}, "3 coordinates for 2 spatial axes"),
        ("RoiAlign", [np.zeros((2, 4), np.float32), integers(0)], {}, "2 boxes and 1 batch indices"),
        ("LRN", [], {"size": 0}, "positive size"),
    ],
)
def test_bad_operands_are_refused(operator, operands, attributes, message):
    with pytest.raises(kiln.ModelError, match=message):
        check_operator(operator, [np.zeros((1, 1, 2, 2), np.float32), *operands], expected=[], **attributes)


def test_changed_batch_passes_through_sampling_and_sorting():
    model = parse("""(float[1, 4, 5, 6] x) => (float[1, 4, 7, 2] y)
        <int64[4] sizes = {1, 4, 7, 9}, int64[1] k = {2}, int64 axis = {2}> {
        resized = Resize<mode = "linear">(x, "", "", sizes)
        normalised = LRN<size = 3>(resized)
        totals = CumSum(normalised, axis)
        y, positions = TopK(totals, k) }""")
    x, session = floats(np.random.default_rng(0), 3, 4, 5, 6), onnxruntime_session(model)
    expected = np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])
    assert_matches(kiln.compile(model, shapes={"x": ("batch", 4, 5, 6)}).run({"x": x}), [expected])
