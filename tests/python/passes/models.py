"""Small modules that between them give every pass something to do, each with inputs to run on."""

import functools
import re

import numpy as np

import tensorkiln as kiln
from helpers.function_cases import CASES
from helpers.texts import VERSION_1

# In these texts, f32[2, 3]{?} is a random constant, and {+} a positive one.

SCALARS = """
module(%a: f32[], %k: i64[], %flag: bool[], %v: f32[n]) {
  %unused = sqrt(%a)
  %four = add(f32[]{1}, f32[]{3})
  %quarter = div(%a, f32[]{4})
  %same = div(%a, f32[]{4})
  %zeros = broadcast_to(f32[]{0}) shape=[n]
  %padded = add(%v, %zeros)
  %plain = add(%padded, f32[]{0})
  %real = cast(%k) to=f32
  %held = with_gradient(%quarter, %same)
  %power = exp(%held)
  %scaled = mul(%plain, %power)
  %bent = tanh(%scaled)
  %picked = select(%flag, %same, %real)
  %shifted = mul(%picked, %four)
  %y = add(%bent, %shifted)
  %nothing = sub(%v, %v)
  %undefined = div(%nothing, %nothing)
  %whole = cast(%undefined) to=i64
  return %y, %shifted, %whole, same = %a
}"""

CONVOLUTIONS = """
module(%x: f32[batch, 2, 4, 4]) {
  %scaled = mul(%x, f32[2, 1, 1]{+})
  %mixed = conv(%scaled, f32[2, 2, 1, 1]{?}) groups=1
  %padded = pad(%mixed, f32[]{0}) before=[0, 0, 1, 1] after=[0, 0, 1, 1]
  %wide = conv(%padded, f32[2, 2, 3, 3]{?}, f32[2]{?}) groups=1
  %stretched = mul(%wide, f32[2, 1, 1]{?})
  %normal = batch_norm(%stretched, f32[2]{?}, f32[2]{?}, f32[2]{?}, f32[2]{+}) epsilon=0.001
  %h = relu(%normal)
  %a = conv(%h, f32[1, 2, 1, 1]{?}) groups=1
  %b = conv(%h, f32[2, 2, 1, 1]{?}) groups=1
  %c = conv(%h, f32[1, 2, 1, 1]{?}) groups=1
  %all = concat(%a, %b, %c) axis=1
  %y = avg_pool(%all) kernel=(2, 2) strides=(2, 2) ceil_mode=0 count_padding=0
  return %y
}"""

ATROUS = """
module(%x: f32[1, 2, 6, 6]) {
  %0 = reshape(%x) shape=[1, 2, 3, 2, 3, 2]
  %1 = transpose(%0) permutation=(3, 5, 0, 1, 2, 4)
  %2 = reshape(%1) shape=[4, 2, 3, 3]
  %3 = conv(%2, f32[3, 2, 2, 2]{?}) groups=1
  %4 = reshape(%3) shape=[2, 2, 1, 3, 2, 2]
  %5 = transpose(%4) permutation=(2, 3, 4, 0, 5, 1)
  %6 = reshape(%5) shape=[1, 3, 4, 4]
  return y = %6
}"""

ATTENTION = """
module(%x: f32[n, 4]) {
  %h = layer_norm(%x, f32[4]{+}, f32[4]{?}) axes=(1) epsilon=0.01
  %q = matmul(%h, f32[4, 6]{?})
  %k = matmul(%h, f32[4, 6]{?})
  %v = matmul(%h, f32[4, 6]{?})
  %turned = transpose(%k) permutation=(1, 0)
  %scores = matmul(%q, %turned)
  %cooled = div(%scores, f32[]{8})
  %weights = softmax(%cooled) axes=(1)
  %mixed = matmul(%weights, %v)
  %bent = gelu(%mixed)
  read_sizes(i64[2]{2, 3}) defines(heads, width)
  %split = reshape(%bent) shape=[n, heads, width]
  %stack = reshape(%x) shape=[n, 2, 2]
  %others = broadcast_to(f32[2, 3]{?}) shape=[n, 2, 3]
  %0 = matmul(%stack, %others)
  %1 = matmul(%stack, f32[1, 2, 3]{?})
  %2 = matmul(%stack, f32[1, 2, 3]{?})
  %3 = matmul(%stack, f32[1, 2, 3]{?})
  %joined = concat(%0, %1, %2, %3) axis=2
  return %split, %joined
}"""

CONTROL_FLOW = """
module(%x: f32[n, 3], %flag: bool[], %trips: i64[]) {
  %picked = if(%flag) defines(rows) block() {
    %twice = concat(%x, %x) axis=0
    yield %twice
  } block() {
    %product = matmul(%x, f32[3, 3]{?})
    %halved = div(%product, f32[]{2})
    yield %halved
  }
  %known = if(bool[]{true}) block() { yield %picked } block() { %other = neg(%picked) yield %other }
  read_sizes(%trips) defines(count)
  %state, %grown, %sums = loop(%known, %x) defines(i < count, length) block(%s, %g: f32[length, 3]) {
    %product = matmul(%s, f32[3, 3]{?})
    %next = tanh(%product)
    %longer = concat(%g, %x) axis=0
    %sum = reduce_sum(%next) axes=(0) keep_dims=0
    yield %next, %longer, %sum
  }
  %more, %counted = loop(bool[]{true}, i64[]{1}) conditional=1 defines(i < 10) block(%go, %k) {
    %doubled = add(%k, %k)
    %again = less(%doubled, %trips)
    yield %again, %doubled
  }
  return %state, %grown, %sums, %counted
}"""

FUNCTIONS = """
function unused(%v: f32[]) { return %v }

function dense(%v: f32[k, 3]) {
  %product = matmul(%v, f32[3, 3]{?})
  %y = sigmoid(%product)
  return %y
}

function repeat[k](%f: fn(f32[k, 3]) -> (f32[k, 3]), %v: f32[k, 3], %times: i64[]) -> (f32[k, 3]) {
  %goes = less(i64[]{0}, %times)
  %y = if(%goes) block() {
    %once = apply(%f, %v)
    %fewer = sub(%times, i64[]{1})
    %rest = call repeat(%f, %once, %fewer)
    yield %rest
  } block() {
    yield %v
  }
  return %y
}

module(%x: f32[n, 3], %gain: f32[], %times: i64[]) {
  %amplify = closure() block(%v: f32[n, 3]) {
    %louder = mul(%v, %gain)
    %y = add(%louder, %x)
    yield %y
  }
  %global = function dense()
  %a = call repeat(%amplify, %x, %times)
  %b = call repeat(%global, %a, i64[]{2})
  %c = call dense(%b)
  %d = apply(%amplify, %c)
  return %a, %d
}"""

CALLS = """
function square(%v: f32[k]) { %y = mul(%v, %v) return %y }

module(%x: f32[n], %gain: f32[]) {
  %amplify = closure() block(%v: f32[n]) { %y = mul(%v, %gain) yield %y }
  %a = call square(%x)
  %y = apply(%amplify, %a)
  return %y
}"""

NO_TRIPS = """
module(%x: f32[2]) {
  %y, %none = loop(%x) defines(i < 0) block(%s) { %t = mul(%s, %s) yield %t, %t }
  return %y, %none
}"""

QUANTISED = """
module(%x: f32[1, 2, 3, 3]) {
  %0 = quantize(%x, f32[]{0.03125}, u8[]{128})
  %1 = dequantize(%0, f32[]{0.03125}, u8[]{128})
  %w = dequantize(i8[2, 2, 1, 1]{90, -127, 15, 64}, f32[]{0.0078125}, i8[]{0})
  %2 = conv(%1, %w) groups=1
  %3 = quantize(%2, f32[]{0.03125}, u8[]{120})
  %4 = dequantize(%3, f32[]{0.03125}, u8[]{120})
  %m = dequantize(i8[3, 2]{1, -70, 33, 127, -100, 5}, f32[]{0.0078125}, i8[]{0})
  %5 = matmul(%4, %m)
  %6 = quantize(%5, f32[]{0.03125}, u8[]{128})
  %y = dequantize(%6, f32[]{0.03125}, u8[]{128})
  return %y
}"""


@functools.cache
def models():
    """By name, a module and the sets of inputs that it is run on."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.standard_normal(shape).astype(np.float32)

    def fill(match):
        values = floats(*map(int, match[1].split(","))).ravel() / 2
        return f"f32[{match[1]}]{{{', '.join(map(str, abs(values) + 0.5 if match[2] == '+' else values))}}}"

    def parse(text):
        return kiln.parse(re.sub(r"f32\[([\d, ]+)\]\{([?+])\}", fill, text))

    both = [(True, 3), (False, 0)]
    table = {
        "scalars": (parse(SCALARS), [{"a": 1.5, "k": 2, "flag": f, "v": floats(n)} for f, n in both]),
        "convolutions": (parse(CONVOLUTIONS), [{"x": floats(2, 2, 4, 4)}]),
        "atrous": (parse(ATROUS), [{"x": floats(1, 2, 6, 6)}]),
        "attention": (parse(ATTENTION), [{"x": floats(3, 4)}]),
        "control_flow": (
            parse(CONTROL_FLOW),
            [{"x": floats(2, 3), "flag": not f, "trips": n} for f, n in both],
        ),
        "functions": (parse(FUNCTIONS), [{"x": floats(2, 3), "gain": 0.5, "times": n} for _, n in both]),
        "no_trips": (parse(NO_TRIPS), [{"x": floats(2)}]),
        "calls": (parse(CALLS), [{"x": floats(3), "gain": 0.5}]),
        "quantised": (parse(QUANTISED), [{"x": floats(1, 2, 3, 3)}]),
        "version_1": (kiln.parse(VERSION_1), [{"x": floats(2, 4), "the flag": False, "count": 2}]),
    }
    attention, feeds = table["attention"]
    table["annotated"] = kiln.passes.annotate_target(attention), feeds
    convolutions, feeds = table["convolutions"]
    table["fused"] = kiln.passes.fuse_ops(convolutions), feeds
    return table | {f"functions_{name}": (case.module(), case.inputs) for name, case in CASES.items()}
