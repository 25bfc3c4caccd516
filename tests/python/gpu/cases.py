"""One small graph for each GPU schedule, with the kernel that it must become.

Sizes are ragged, so that the last tile overhangs. Most operands are inputs, whose bounds Oclgrind knows.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from helpers.schedule_cases import attend, causal_mask
from helpers.schedule_graph import Graph


@dataclass(frozen=True)
class Case:
    fill: Callable
    patterns: tuple[str, ...]
    tf32: bool

    def graph(self):
        g = Graph(self.fill.__name__)
        return g.output(*self.fill(g))

    def assert_chosen(self, descriptions):
        for pattern in self.patterns:
            assert any(re.match(pattern, text) for text in descriptions), (pattern, descriptions)


CASES = {}


def case(*patterns, tf32=False):
    def register(fill):
        CASES[fill.__name__] = Case(fill, patterns, tf32)

    return register


def reduce(g, kind, x, *axes):
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return g.op(kind, x, g.integers(*axes), keepdims=0, shape=shape)


def ten_bits(g, shape):
    """float32 values that TensorFloat-32 holds exactly."""
    return g.input(shape, make=lambda sizes: g.noise(sizes, "float16").astype(np.float32))


@case("elementwise")
def wide_elementwise(g):
    return [g.op("Relu", g.op("Add", g.input((67, 1028)), g.input((1028,))))]


@case(r"reduction f32\[37\] in teams of (8|16|32)$")
def warp_reduction(g):
    return [reduce(g, "ReduceSum", g.input((37, 29)), 1)]


@case(r"reduction i64\[3\] in teams of (256|512)$")
def block_reduction(g):
    return [
        reduce(
            g,
            "ReduceMin",
            g.input((3, 1501), make=lambda n: g.numbers.integers(1 << 60, size=n), dtype="int64"),
            1,
        )
    ]


@case(r"reduction f32\[2\] in teams of (256|512)$")
def few_rows_of_any_length(g):
    return [reduce(g, "ReduceSum", g.input((2, g.name(700, 1, 0))), 1)]


@case(r"reduction f32\[52\] in teams of 32$")
def reduction_across_rows(g):
    return [reduce(g, "ReduceMean", g.input((71, 52)), 0)]


@case(r"reduction f32\[4\]", r"reduction f32\[\]")
def split_reduction(g):
    return [reduce(g, "ReduceL2", g.input((181, 187)), 0, 1)]


@case(r"rows f32\[5, 77\]", r"rows f32\[2, 4999\]")
def softmax(g):
    return [g.op("Softmax", g.input(shape, scale=5)) for shape in [(5, 77), (2, 4999)]]


@case(r"rows f16\[7, 328\]")
def layer_norm(g):
    x = g.op("Add", g.input((7, 328), "float16"), g.input((7, 328), "float16"))
    return [g.op("LayerNormalization", x, *(g.weights((328,), "float16") for _ in range(2)))]


@case(r"transpose f32\[2, 45, 35\]")
def transpose(g):
    return [g.op("Add", g.transpose(g.input((2, 35, 45)), (0, 2, 1)), g.input((2, 45, 35)))]


@case("window .* of 9 taps")
def depthwise(g):
    x = g.transpose(g.input((1, 9, 12, 20)), (0, 3, 1, 2))
    return [g.op("Relu", g.conv(x, 20, 3, groups=20))]


@case("window .* of 9 taps")
def pooling(g):
    return [g.pool("MaxPool", g.input((2, 6, 9, 11)), 3, 2, 1)]


@case("contraction f32 37x44x148 ")
def matmul(g):
    return [g.op("Relu", g.op("Add", g.matmul(g.input((37, 148)), g.weights((148, 44))), g.input((37, 44))))]


@case("contraction f32 2 of 13x19x75 ")
def matmul_of_unaligned_rows(g):
    return [g.matmul(g.input((2, 13, 75)), g.input((2, 75, 19)))]


@case("contraction f32 5x12x3004 .* split ([2-9]|1[0-9])\\b", "elementwise")
def matmul_with_split_depth(g):
    return [g.op("Tanh", g.dense(g.input((5, 3004), scale=0.01), 12))]


@case("contraction f32 5x12x3004 .* split ([2-9]|1[0-9])\\b", r"rows f32\[5, 12\]")
def split_sums_added_by_their_reader(g):
    x = g.op("Add", g.dense(g.input((5, 3004)), 12), g.input((5, 12)))
    return [g.op("Softmax", x)]


@case("contraction f32 5x12x3004 .* split ([2-9]|1[0-9])\\b", "elementwise", r"rows f32\[5, 12\]")
def split_sums_that_are_an_output_too(g):
    x = g.dense(g.input((5, 3004)), 12)
    return [x, g.op("Softmax", x)]


@case(r"reduction f32\[1, 21\]")
def matmul_of_one_row(g):
    return [g.dense(g.input((1, 300)), 21)]


@case("contraction f32 35x20x108 ")
def convolution(g):
    x = g.transpose(g.input((1, 9, 13, 12)), (0, 3, 1, 2))
    return [g.op("Relu", g.conv(x, 20, 3, strides=[2, 2]))]


@case("contraction f16 19x24x88 ")
def matmul_in_float16(g):
    return [g.dense(g.input((19, 88), "float16"), 24)]


@case("contraction bf16 19x21x45 ")
def matmul_in_bfloat16(g):
    """The integers are small enough for every sum to be exact."""
    operands = [
        g.input(shape, "bfloat16", make=lambda sizes: g.numbers.integers(-2, 3, sizes).astype("bfloat16"))
        for shape in [(19, 45), (45, 21)]
    ]
    return [g.op("Cast", g.matmul(*operands), to=TensorProto.FLOAT, dtype="float32")]


@case("contraction tf32 19x24x52 ", tf32=True)
def matmul_in_tf32(g):
    return [g.matmul(ten_bits(g, (19, 52)), g.transpose(ten_bits(g, (24, 52)), (1, 0)))]


def unsigned(g, shape):
    return g.input(shape, "uint8", make=lambda sizes: g.numbers.integers(256, size=sizes).astype(np.uint8))


def signed(g, shape):
    """Half of the range, beyond which ONNX Runtime may saturate."""
    return g.constant(g.numbers.integers(-64, 64, shape), np.int8)


@case("contraction u8 19x24x112 ")
def matmul_of_bytes(g):
    return [
        g.op("MatMulInteger", unsigned(g, (19, 112)), signed(g, (112, 24)), shape=(19, 24), dtype="int32")
    ]


@case("contraction u8 30x10x27 ")
def convolution_of_unaligned_bytes(g):
    operands = unsigned(g, (1, 3, 5, 6)), signed(g, (10, 3, 3, 3))
    return [g.op("ConvInteger", *operands, pads=[1] * 4, shape=(1, 10, 5, 6), dtype="int32")]


def packed_product(g, rows, depth, columns):
    scales = g.constant(g.noise((columns,), "float32", 0.1))
    codes = g.constant(g.numbers.integers(-8, 8, (depth, columns)), np.int8)
    weights = g.op("DequantizeLinear", codes, scales, axis=1, dtype="float32")
    return g.matmul(g.input((rows, depth)), weights)


@case("contraction f32 13x21x72 packed i4 ")
def matmul_with_packed_weights(g):
    return [packed_product(g, 13, 72, 21)]


@case("streaming 2x21x96 packed i4 ")
def few_rows_with_packed_weights(g):
    return [g.op("Relu", packed_product(g, 2, 96, 21))]


@case("contraction f16 30x16x72 ")
def convolution_in_float16(g):
    return [g.conv(g.transpose(g.input((1, 5, 6, 8), "float16"), (0, 3, 1, 2)), 16, 3)]


@case(r"causal attention \[19, 23, 8\] x 2 as f32 ")
def masked_attention(g):
    return [attend(g, 1, 2, 19, 23, 8, [g.input((1, 1, 1, 23)), causal_mask(g, 19, 23)])]


@case(r"attention \[2, 1100, 8\] x 1 .* in pieces", "pieces of attention joined")
def attention_in_pieces(g):
    return [attend(g, 1, 1, 2, 1100, 8)]


@case("chain f32 35x7x8 ")
def chain_over_few_keys(g):
    """A chunk has fewer vectors than the block has threads."""
    return [g.matmul(g.op("LogSoftmax", g.matmul(g.input((35, 8)), g.input((8, 7)))), g.input((7, 48)))]


@case("chain f16 17x21x16 ")
def attention_whose_scores_are_rounded(g):
    """As PyTorch's importer gives attention that a float16 model spells out."""
    queries, keys, values = (g.input((length, 16), "float16", 0.5) for length in (17, 21, 21))
    scores = g.op("Cast", g.matmul(queries, g.transpose(keys, (1, 0))), to=TensorProto.FLOAT, dtype="float32")
    scaled = g.op("Mul", scores, g.constant(0.3, "float32"))
    return [g.matmul(g.op("Softmax", g.op("Cast", scaled, to=TensorProto.FLOAT16, dtype="float16")), values)]


@case(r"attention \[17, 21, 16\] x 1 as f16 ")
def attention_in_float16(g):
    queries, keys, values = (g.input((length, 16), "float16", 0.5) for length in (17, 21, 21))
    return [g.matmul(g.op("Softmax", g.matmul(queries, g.transpose(keys, (1, 0)))), values)]


@case("routine scatter_elements: in turn", "routine cum_sum: scan in teams of 1$")
def routines(g):
    indices = g.input((3, 70), "int64", make=lambda sizes: g.numbers.integers(-5, 5, sizes))
    summed = g.op("ScatterElements", g.input((5, 70)), indices, g.input((3, 70)), reduction="add")
    return [g.op("CumSum", summed, g.constant(0, "int64"))]


@case("routine cum_sum: totals of pieces", "routine compact: scan")
def long_scan_and_compaction(g):
    mask = g.input((70,), "bool", make=lambda sizes: g.numbers.random(sizes) < 0.5)
    positions = g.op("NonZero", mask, shape=(1, g.unknown()), dtype="int64")
    return [g.op("CumSum", g.input((150, 20)), g.constant(0, "int64")), positions]


@case("routine top_positions: sort of tiles", "routine top_positions: last merge")
def top_of_a_long_row(g):
    values = g.op("TopK", g.input((1100,)), g.integers(3), shape=(3,))
    positions = g.value((3,), "int64")
    g.nodes[-1].output.append(positions.name)
    return [values, positions]


@case("routine scatter_elements: sort of rows", "routine scatter_elements: each run in order")
def scatter_of_many_updates(g):
    indices = g.input((45, 2), "int64", make=lambda sizes: g.numbers.integers(-4, 4, sizes))
    return [g.op("ScatterElements", g.input((4, 2)), indices, g.input((45, 2)), reduction="add")]


@case("routine suppress: sieve")
def suppression(g):
    operands = g.input((1, 21, 4)), g.input((1, 2, 21)), g.integers(9), g.constant([0.2], "float32")
    return [g.op("NonMaxSuppression", *operands, shape=(g.unknown(), 3), dtype="int64")]


@case(r"contraction f32 d\d+xd\d+xd\d+ ", r"rows f32\[d")
def symbolic_sizes(g):
    rows, depth, columns = g.name(9, 0, 3), g.name(37, 5, 0), g.name(18, 2, 1)
    return [g.op("Softmax", g.matmul(g.input((rows, depth)), g.input((depth, columns))))]


TILED = [name for name in CASES if CASES[name].patterns[0].startswith(("contraction", "attention", "chain"))]
