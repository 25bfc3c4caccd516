"""The operators of the domain com.microsoft, and others that only ONNX Runtime still defines."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorkiln as kiln
from helpers.onnx_models import (
    assert_matches,
    declare,
    floats,
    integers,
    make_model,
    onnxruntime_session,
    quantised,
)
from helpers.texts import assert_round_trips

RNG = np.random.default_rng(0)
CASES = {}


def normal(*shape):
    return floats(RNG, *shape)


def u8(*shape):
    return quantised(RNG, np.uint8, *shape)


def i8(*shape):
    """Of seven bits, since ONNX Runtime's products of bytes saturate on some processors."""
    return quantised(RNG, np.int8, *shape) // 2


def i32(values):
    return np.array(values, np.int32)


def scales(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), np.float32)


def narrow(element_type, values):
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(element_type))


def model_of(operator, operands, *, fed=1, outputs=("y",), domain="com.microsoft", opset=21, **attributes):
    """One node, and its inputs: the first `fed` operands. The others are constants, or omitted if None."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    arrays = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    feed = {name: arrays.pop(name) for name in names[:fed] if name}
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    model = make_model([node], [declare(name, array) for name, array in feed.items()], arrays, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feed


def case(operator, variant, *operands, **options):
    CASES[f"{operator} {variant}".strip()] = model_of(operator, operands, **options)


X, W, BIAS = normal(2, 5, 16), normal(16, 48) / 4, normal(48)
PADDING = i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
BOTH, CACHED = ("y", "present"), ("y", "keys", "values")
for variant, mask in {
    "": None,
    "lengths": i32([3, 5]),
    "ends and starts": i32([4, 5, 1, 2]),
    "padding": PADDING,
    "a row of padding": PADDING * i32([[1], [0]]),
    "rank 3": i32(RNG.integers(0, 2, (2, 5, 5))) | np.eye(5, dtype=np.int32),
}.items():
    case("Attention", variant, X, W, BIAS, mask, fed=4, num_heads=2, mask_filter_value=-30.0)
case("Attention", "uneven", X, W, BIAS, num_heads=2, qkv_hidden_sizes=[12, 12, 24], scale=0.5)
case(
    "Attention",
    "causal",
    X,
    W,
    BIAS,
    PADDING,
    None,
    normal(1, 2, 5, 5),
    num_heads=2,
    unidirectional=1,
    mask_filter_value=-30.0,
)
case(
    "Attention",
    "past",
    X,
    W,
    BIAS,
    None,
    normal(2, 2, 2, 3, 8),
    fed=5,
    outputs=BOTH,
    num_heads=2,
    unidirectional=1,
)
case(
    "QAttention",
    "",
    u8(2, 5, 16),
    i8(16, 48),
    BIAS,
    scales(),
    scales() / 5,
    i32([3, 5]),
    u8(),
    i8(),
    num_heads=2,
)
case(
    "QAttention",
    "columns",
    u8(2, 5, 16),
    i8(16, 48),
    BIAS,
    scales(),
    scales(48) / 5,
    None,
    u8(),
    i8(48),
    normal(2, 2, 2, 3, 8),
    outputs=BOTH,
    num_heads=2,
    unidirectional=1,
)

KEYS, VALUES, PAST = normal(2, 5, 16), normal(2, 5, 16), (normal(2, 2, 3, 8), normal(2, 2, 3, 8))
case("MultiHeadAttention", "", X, KEYS, VALUES, BIAS, PADDING, normal(2, 1, 5, 5), fed=6, num_heads=2)
case(
    "MultiHeadAttention", "cross", X, normal(2, 7, 16), normal(2, 7, 6), normal(38), i32([7, 2]), num_heads=2
)
case("MultiHeadAttention", "in heads", X, *PAST, BIAS, fed=3, num_heads=2)
case("MultiHeadAttention", "one query", X[:, :1], KEYS, VALUES, num_heads=2, unidirectional=1)
case(
    "MultiHeadAttention",
    "past",
    X,
    KEYS,
    VALUES,
    None,
    None,
    None,
    *PAST,
    fed=8,
    outputs=CACHED,
    num_heads=2,
    unidirectional=1,
)
case(
    "MultiHeadAttention",
    "scores",
    X,
    KEYS,
    VALUES,
    None,
    None,
    normal(2, 2, 5, 8),
    *PAST,
    outputs=(*CACHED, "scores"),
    num_heads=2,
)
CASES["MultiHeadAttention scores"][0].graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT

ANGLES = RNG.uniform(0, 6, (16, 8)).astype(np.float32)
TURNS = (np.cos(ANGLES), np.sin(ANGLES))


def grouped(variant, lengths, tokens, room, *more, packed=False, **attributes):
    batch = len(lengths)
    parts = [normal(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    past = [normal(batch, 2, room, 16), normal(batch, 2, room, 16)]
    operands = (*parts, *past, i32(lengths) - 1, i32(max(lengths)), *more)
    case(
        "GroupQueryAttention",
        variant,
        *operands,
        fed=7,
        outputs=CACHED,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


grouped("prompt", [5, 5], 5, 0, *TURNS, do_rotary=1)
grouped("padded prompt", [5, 3], 5, 0, *TURNS, do_rotary=1)
grouped("step", [7, 4], 1, 6, *TURNS, packed=True, do_rotary=1, rotary_interleaved=1)
grouped("spare room", [7], 3, 12, *TURNS, None, normal(1, 4, 3, 7), do_rotary=1, softcap=2.0, scale=0.4)
grouped("window", [9], 4, 5, local_window_size=3)
grouped("positions", [7], 2, 5, *TURNS, np.int64([[9, 2]]), do_rotary=1)
grouped("positions of a prompt", [3], 3, 0, *TURNS, np.int64([[4, 2, 9]]), do_rotary=1)
grouped("sinks", [6], 2, 4, None, None, None, None, normal(4))
grouped("smooth", [6], 2, 4, smooth_softmax=1)
grouped("both ways", [6], 2, 4, causal=0)

POSITIONS = RNG.integers(0, 16, (2, 5))
case("RotaryEmbedding", "", normal(2, 5, 32), POSITIONS, *TURNS, fed=2)
case("RotaryEmbedding", "offset", normal(2, 3, 5, 16), integers(4), *TURNS, fed=2, interleaved=1)
case("RotaryEmbedding", "partial", normal(2, 5, 48), POSITIONS, *TURNS, num_heads=2, rotary_embedding_dim=16)

WITH_SUM, GAIN, SHIFT = ("y", "", "", "sum"), normal(16), normal(16)
case("SkipLayerNormalization", "", X, KEYS, GAIN, SHIFT, normal(16), fed=2, outputs=WITH_SUM, epsilon=0.1)
for name in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
    case(name, "statistics", X, KEYS, GAIN, outputs=("y", "mean", "inverse", "sum"))
case("SkipLayerNormalization", "shared", X, KEYS[0], GAIN)
case("SkipSimplifiedLayerNormalization", "", X, KEYS, GAIN, SHIFT, fed=2, outputs=WITH_SUM, epsilon=0.1)
case(
    "SimplifiedLayerNormalization",
    "",
    X,
    normal(5, 16),
    domain="",
    outputs=("y", "inverse"),
    axis=1,
    epsilon=0.1,
)
WORDS, TABLES = i32(POSITIONS), (normal(16, 16), normal(20, 16), normal(2, 16))
case(
    "EmbedLayerNormalization",
    "",
    WORDS,
    PADDING,
    *TABLES,
    GAIN,
    SHIFT,
    PADDING,
    outputs=("y", "lengths", "sum"),
)
case(
    "EmbedLayerNormalization",
    "positions",
    WORDS,
    None,
    *TABLES[:2],
    None,
    GAIN,
    SHIFT,
    None,
    WORDS[:1],
    outputs=("y", "lengths"),
)
case(
    "QEmbedLayerNormalization",
    "",
    WORDS,
    PADDING,
    u8(16, 16),
    u8(20, 16),
    u8(2, 16),
    u8(16),
    u8(16),
    PADDING,
    *scales(5),
    *u8(5),
    outputs=("y", "lengths"),
)

case("EmbedLayerNormalization", "one segment", WORDS, None, *TABLES, GAIN, SHIFT, outputs=("y", "lengths"))

case("Gelu", "", X)
case("BiasGelu", "", X, SHIFT)
case("FastGelu", "", X, SHIFT)
case("QuickGelu", "", X)
case("FusedMatMul", "", X, KEYS, transB=1, alpha=0.5)
case("FusedMatMul", "batches", normal(4, 2, 3, 5), normal(4, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1)
case("TransposeMatMul", "", X, KEYS, transA=1)
case("FusedGemm", "", X[0], W.T, BIAS, transB=1, beta=0.5, activation="LeakyRelu", activation_alpha=0.3)
case(
    "FusedGemm",
    "two parameters",
    X[0],
    W,
    activation="HardSigmoid",
    activation_alpha=0.3,
    activation_beta=0.4,
)
IMAGE, FILTERS = normal(2, 3, 6, 7), normal(4, 3, 3, 3) / 4
case("FusedConv", "sum", IMAGE, FILTERS, normal(4), normal(2, 4, 6, 7), pads=[1] * 4, activation="Relu")
for name, parameters in {"Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4], "LeakyRelu": [0.2]}.items():
    case("FusedConv", name, IMAGE, FILTERS, activation=name, activation_params=parameters)
case(
    "CausalConvWithState",
    "",
    X,
    normal(5, 1, 3),
    normal(5),
    normal(2, 5, 2),
    outputs=BOTH,
    activation="silu",
    ndim=1,
)
for rule in ("linear", "gated_delta"):
    gates = (-abs(normal(2, 5, 2)), scales(2, 5, 2) * 9) if rule == "gated_delta" else ()
    case(
        "LinearAttention",
        rule,
        X,
        KEYS / 4,
        VALUES,
        normal(2, 2, 8, 8),
        *gates,
        outputs=BOTH,
        q_num_heads=2,
        kv_num_heads=2,
        update_rule=rule,
    )
case("ExpandDims", "", X, i32(-2))
case("GatherND", "", X, i32([[1, 2], [0, 4]]))
case("GridSample", "", IMAGE, normal(2, 3, 3, 2), mode="bilinear", padding_mode="border")
case("Range", "", i32(2), i32(7))
case("Trilu", "", X, np.int64(1), upper=0)

case("DynamicQuantizeMatMul", "", X, i8(16, 8), scales(8), i8(8), normal(8))
case("DynamicQuantizeMatMul", "unsigned", X, u8(16, 8), scales(1))
case("MatMulIntegerToFloat", "", u8(2, 5, 16), i8(16, 8), scales(1), scales(8), u8(1), i8(8), normal(8))
case("MatMulInteger16", "", quantised(RNG, np.int16, 3, 4) // 4, quantised(RNG, np.int16, 4, 5) // 4)
case("QGemm", "to floats", u8(16, 5), scales(), u8(), i8(16, 8), scales(), i8(), transA=1, alpha=0.5)
case(
    "QGemm",
    "",
    u8(5, 16),
    scales(),
    u8(),
    i8(8, 16),
    scales(8),
    i8(8),
    i32(i8(8)) * 50,
    scales() * 9,
    u8(),
    transB=1,
)
for variant, directions, shape in (("forward", 1, ()), ("bidirectional", 2, (16,))):
    matrices = (i8(directions, 16, 16), i8(directions, 4, 16), normal(directions, 32))
    parameters = (scales(directions, *shape) / 3, np.zeros((directions, *shape), np.int8)) * 2
    states = (None, normal(directions, 5, 4), normal(directions, 5, 4), None)
    case(
        "DynamicQuantizeLSTM",
        variant,
        X,
        *matrices,
        *states,
        *parameters,
        outputs=("y", "h", "c"),
        hidden_size=4,
        direction=variant,
    )


def coded(*shape, dtype=np.uint8):
    return quantised(RNG, dtype, *shape), scales(), quantised(RNG, dtype)


RESULT = (np.float32(0.031), np.uint8(120))
case("QLinearAdd", "", *coded(4, 9), *coded(9), *RESULT)
case("QLinearMul", "", *coded(4, 9, dtype=np.int8), *coded(4, 1, dtype=np.int8), RESULT[0], np.int8(3))
case("QLinearSigmoid", "", *coded(40), np.float32(1 / 256), np.uint8(0))
case("QLinearLeakyRelu", "", *coded(40), *RESULT, alpha=0.2)
for version in (11, 13):
    CASES[f"QLinearSoftmax {version}"] = model_of(
        "QLinearSoftmax", (*coded(2, 3, 4), np.float32(1 / 256), np.uint8(0)), axis=1
    )
    CASES[f"QLinearSoftmax {version}"][0].graph.node[0].attribute.append(
        helper.make_attribute("opset", version)
    )
case("QLinearConcat", "", *RESULT, *coded(2, 5), *coded(2, 3), fed=3, axis=-1)
case("QLinearWhere", "", normal(4, 9) > 0, *coded(4, 9), *coded(4, 9), *RESULT)
for last in (0, 1):
    case("QLinearGlobalAveragePool", f"{last=}", *coded(2, 5, 6, 7), *RESULT, channels_last=last)
    case(
        "QLinearAveragePool",
        f"{last=}",
        *coded(2, 5, 6, 7),
        *RESULT,
        channels_last=last,
        kernel_shape=[3, 3],
        pads=[1] * 4,
        strides=[2, 2],
    )
case(
    "QLinearConv",
    "",
    *coded(2, 6, 7, 3),
    i8(4, 3, 3, 3),
    scales(4) / 9,
    np.zeros(4, np.int8),
    *RESULT,
    i32(i8(4)),
    channels_last=1,
)
case("NhwcMaxPool", "", u8(2, 6, 7, 3), kernel_shape=[2, 3], strides=[2, 1])
case("QuantizeLinear", "", X, scales(5) / 50, np.arange(5, dtype=np.int16), axis=1)
case("DequantizeLinear", "", quantised(RNG, np.uint16, 3, 4), scales(), np.uint16(30000))

for bits in (2, 4, 8):
    blocks = (normal(2, 3, 40), u8(6, 3, 2 * bits), scales(6, 3))
    sizes = {"K": 40, "N": 6, "bits": bits, "block_size": 16}
    case("MatMulNBits", f"{bits=}", *blocks, **sizes)
    case("MatMulNBits", f"{bits} with zeros", *blocks, u8(6, -(-3 * bits // 8)), None, normal(6), **sizes)
    case(
        "GatherBlockQuantized",
        f"{bits=}",
        u8(9, 6 * bits),
        POSITIONS - 5,
        scales(9, 3),
        u8(9, -(-3 * bits // 8)),
        fed=0,
        bits=bits,
        block_size=16,
    )
blocks, sizes = (normal(3, 32), u8(6, 2, 8), scales(12)), {"K": 32, "N": 6, "block_size": 16}
case("MatMulNBits", "float zeros", *blocks, normal(12) + 8, **sizes)
case("MatMulNBits", "groups", *blocks, None, i32(RNG.permutation(32) // 16), **sizes)
case(
    "MatMulNBits",
    "of float16",
    blocks[0].astype(np.float16),
    blocks[1],
    blocks[2].astype(np.float16),
    **sizes,
)
for kind in (0, 1):
    case(
        "MatMulBnb4", f"{kind=}", normal(3, 24), u8(60), scales(8), K=24, N=5, block_size=16, quant_type=kind
    )
case("GatherBlockQuantized", "without zeros", u8(9, 16), POSITIONS % 9, scales(9, 2), fed=0, block_size=16)
NIBBLES = RNG.integers(0, 16, (35, 3))
case(
    "GatherBlockQuantized",
    "int4",
    narrow(TensorProto.INT4, NIBBLES - 8),
    POSITIONS * 2,
    scales(3, 3),
    narrow(TensorProto.INT4, NIBBLES[:3] - 8),
    fed=0,
    block_size=16,
    quantize_axis=0,
)
case(
    "GatherBlockQuantized",
    "uint4",
    narrow(TensorProto.UINT4, NIBBLES),
    i32([2, 0]),
    scales(3, 3),
    fed=0,
    block_size=16,
    quantize_axis=0,
    gather_axis=1,
)
case(
    "DequantizeLinear",
    "int4",
    narrow(TensorProto.INT4, NIBBLES - 8),
    scales(3, 3),
    fed=0,
    domain="",
    axis=0,
    block_size=16,
)
case(
    "DequantizeLinear",
    "uint4",
    narrow(TensorProto.UINT4, NIBBLES),
    scales(3),
    narrow(TensorProto.UINT4, NIBBLES[0]),
    fed=0,
    domain="",
)
case("DequantizeLinear", "float8", narrow(TensorProto.FLOAT8E4M3FN, X), scales(5), fed=0, domain="")

OLD = {"domain": "", "opset": 8}
case("Affine", "", X, alpha=2.0, beta=0.5, **OLD)
case("Crop", "", IMAGE, border=[1, 2, 3, 1], **OLD)
case("Crop", "to a size", IMAGE, border=[1, 2, 0, 0], scale=[3, 4], **OLD)
case("DynamicSlice", "", X, integers(1, -9), integers(4, 99), integers(1, 2), **OLD)
case("ImageScaler", "", IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0], **OLD)
case("MeanVarianceNormalization", "", IMAGE, across_channels=1, **OLD)
case("MeanVarianceNormalization", "of the mean", IMAGE, normalize_variance=0, **OLD)
for shape in [(2, 3, 4), (2, 3, 2, 3, 4)]:
    for across in (0, 1):
        variant = f"of rank {len(shape)}, across_channels = {across}"
        values = floats(np.random.default_rng(0), *shape)
        case("MeanVarianceNormalization", variant, values, across_channels=across, **OLD)
case("ParametricSoftplus", "", X, alpha=2.0, beta=0.5, **OLD)
case("Scale", "", X, scale=3.0, **OLD)
case("ScaledTanh", "", X, alpha=2.0, beta=0.5, **OLD)


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnxruntime(name):
    model, feed = CASES[name]
    expected = onnxruntime_session(model).run(None, feed)
    module = kiln.from_onnx(model)
    assert_round_trips(module)
    assert_matches(kiln.interpret(module, feed), expected, "evaluated")
    assert_matches(kiln.compile(module).run(feed), expected, "compiled")


@pytest.mark.parametrize("shape", [(1, 1), (5, 1)])
def test_the_bias_of_a_product_of_bytes_is_not_scaled(shape):
    """ONNX Runtime scales it too if a_scale is a matrix, so it is asked for the product alone."""
    operands, bias = (u8(5, 16), i8(16, 8), scales(*shape), scales(8), u8(1), i8(8)), normal(8)
    plain, feed = model_of("MatMulIntegerToFloat", operands)
    biased, _ = model_of("MatMulIntegerToFloat", (*operands, bias))
    assert_matches(kiln.compile(biased).run(feed), [onnxruntime_session(plain).run(None, feed)[0] + bias])


def test_a_mask_of_any_length_may_hold_starts():
    model, _ = model_of("Attention", (X, W, BIAS, i32([5, 5])), fed=4, num_heads=2)
    model.graph.input[3].type.tensor_type.shape.dim[0].dim_param = "numbers"
    session, compiled = onnxruntime_session(model), kiln.compile(model)
    feed = {"x0": X, "x1": W, "x2": BIAS}
    for mask in (i32([4, 2]), i32([4, 5, 1, 2])):
        assert_matches(compiled.run(feed | {"x3": mask}), session.run(None, feed | {"x3": mask}))
    with pytest.raises(kiln.InputError, match="a mask of 3 numbers for a batch of 2"):
        compiled.run(feed | {"x3": i32([1, 2, 3])})


def test_one_artifact_takes_a_prompt_and_then_steps():
    model, _ = model_of(
        "GroupQueryAttention",
        (normal(1, 1, 128), None, None, *[normal(1, 2, 1, 16)] * 2, i32([0]), i32(1), *TURNS),
        fed=7,
        outputs=CACHED,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )
    cache = ("batch", 2, "past", 16)
    shapes = {"x0": ("batch", "tokens", 128), "x3": cache, "x4": cache, "x5": ("batch",)}
    for declared in model.graph.input:
        for axis, size in zip(
            declared.type.tensor_type.shape.dim, shapes.get(declared.name, ()), strict=True
        ):
            if isinstance(size, str):
                axis.dim_param = size
    session, compiled = onnxruntime_session(model), kiln.compile(model)
    keys = values = normal(1, 2, 0, 16)
    for tokens in (5, 1, 3, 1):
        total = keys.shape[2] + tokens
        feed = {
            "x0": normal(1, tokens, 128),
            "x3": keys,
            "x4": values,
            "x5": i32([total - 1]),
            "x6": i32(total),
        }
        _, keys, values = outputs = compiled.run(feed)
        assert_matches(outputs, session.run(None, feed))
    with pytest.raises(kiln.InputError, match="a sequence of 13 tokens, but keys for only 10"):
        compiled.run(feed | {"x5": i32([12])})
    with pytest.raises(kiln.InputError, match="negative seqlens_k"):
        compiled.run(feed | {"x5": i32([-1])})


@pytest.mark.parametrize(
    "name",
    [
        "INT2",
        "UINT2",
        "INT4",
        "UINT4",
        "FLOAT4E2M1",
        "FLOAT8E4M3FN",
        "FLOAT8E4M3FNUZ",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
    ],
)
def test_every_code_of_a_narrow_type(name):
    """There are too many for folding, and their number is odd."""
    bits = int(name.lstrip("UINTFLOA")[0])
    codes = (np.arange(100_001) % 2**bits).astype(np.uint8)
    values = codes.view(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    model, _ = model_of("Cast", [values], fed=0, domain="", to=TensorProto.FLOAT)
    np.testing.assert_array_equal(kiln.compile(model).run({})[0], values.astype(np.float32))


def test_narrow_types_are_only_widened():
    model, _ = model_of("Neg", [narrow(TensorProto.INT4, [1, 2])], fed=0, domain="")
    with pytest.raises(kiln.ModelError, match="int4, which is not supported except"):
        kiln.from_onnx(model)
    model, _ = model_of("Cast", [narrow(TensorProto.INT4, [1, 2])], fed=0, domain="", to=TensorProto.FLOAT)
    model.graph.initializer[0].dims[0] = 3
    with pytest.raises(kiln.ModelError, match="needs 2 bytes, but holds 1"):
        kiln.from_onnx(model)


def test_weights_of_four_bits_stay_packed(tmp_path):
    table, steps = u8(2048, 512), scales(2048, 32)
    model, _ = model_of(
        "GatherBlockQuantized", (table, POSITIONS, steps), fed=0, outputs=("rows",), block_size=32
    )
    del model.graph.initializer[1]
    model.graph.input.append(declare("x1", POSITIONS, ("batch", "tokens")))
    model.graph.initializer.append(numpy_helper.from_array(u8(2048, 32, 16), "w"))
    sizes = {"K": 1024, "N": 2048, "block_size": 32}
    model.graph.node.append(
        helper.make_node("MatMulNBits", ["rows", "w", "x2"], ["y"], domain="com.microsoft", **sizes)
    )
    model.graph.output[0].name = "y"
    compiled, feed = kiln.compile(model), {"x1": POSITIONS * 200 - 100}
    assert_matches(compiled.run(feed), onnxruntime_session(model).run(None, feed))
    compiled.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.1 * model.ByteSize()


@pytest.mark.parametrize(
    ("name", "attribute", "message"),
    [
        ("Attention", "do_rotary", "do_rotary = 1"),
        ("Gelu", "novelty", 'the attribute "novelty"'),
        ("GroupQueryAttention window", "sliding_window_cache", "sliding_window_cache = 1"),
        ("MatMulNBits bits=4", "weight_prepacked", "weight_prepacked = 1"),
    ],
)
def test_other_forms_are_refused(name, attribute, message):
    model = onnx.ModelProto.FromString(CASES[name][0].SerializeToString())
    model.graph.node[0].attribute.append(helper.make_attribute(attribute, 1))
    with pytest.raises(kiln.ModelError, match=f"has {message}, which is not supported"):
        kiln.from_onnx(model)


def test_other_forms_can_be_kept_for_onnxruntime():
    model, feed = model_of("RotaryEmbedding", (X, POSITIONS, *TURNS), is_packed_batching=1)
    module = kiln.from_onnx(model, keep_unknown=True)
    compiled = kiln.compile(kiln.partition(module, "onnxruntime", only="opaque"))
    assert_matches(compiled.run(feed), onnxruntime_session(model).run(None, feed))
