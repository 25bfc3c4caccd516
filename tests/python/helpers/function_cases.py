"""Modules with functions, closures and regions, each with what NumPy says that it computes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tensorkiln as kiln

X = np.array([0.5, -1.5, 2.0], np.float32)
LONG = np.array([3.0, -1.0, 0.25, -4.0, 1.5], np.float32)


@dataclass
class Case:
    text: str
    oracle: Callable
    inputs: list[dict]

    def module(self):
        return kiln.parse(self.text)

    def check(self, run):
        for inputs in self.inputs:
            feeds = {name: np.asarray(value) for name, value in inputs.items()}
            expected = self.oracle(**feeds)
            expected = expected if isinstance(expected, tuple) else (expected,)
            for actual, wanted in zip(run(feeds), expected, strict=True):
                assert actual.shape == np.shape(wanted)
                np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


POWER = """
function power(%x: f32[n], %k: i64[]) -> (f32[n]) {
  %last = less_equal(%k, i64[]{1})
  %y = if(%last) block() { yield %x } block() {
    %j = sub(%k, i64[]{1})
    %p = call power(%x, %j) @"again"
    %q = mul(%p, %x)
    yield %q
  }
  return %y
}"""

TWICE = """
function twice[n](%f: fn(f32[n]) -> (f32[n]), %x: f32[n]) {
  %once = apply(%f, %x)
  %y = apply(%f, %once)
  return %y
}"""

REPEAT = """
function repeat[n](%f: fn(f32[n]) -> (f32[n]), %x: f32[n], %k: i64[]) -> (f32[n]) {
  %done = less_equal(%k, i64[]{0})
  %y = if(%done) block() { yield %x } block() {
    %j = sub(%k, i64[]{1})
    %next = apply(%f, %x)
    %rest = call repeat(%f, %next, %j)
    yield %rest
  }
  return %y
}"""

SQUARE = "function square(%x: f32[n]) { %y = mul(%x, %x) return %y }"

# Wraps a function k times.
WRAP = """
function wrap(%f: fn(f32[3]) -> (f32[3]), %k: i64[]) -> (fn(f32[3]) -> (f32[3])) {
  %done = less_equal(%k, i64[]{0})
  %h = if(%done) block() { yield %f } block() {
    %g = closure() block(%v: f32[3]) { %a = apply(%f, %v) %b = add(%a, f32[]{1}) yield %b }
    %j = sub(%k, i64[]{1})
    %wrapped = call wrap(%g, %j)
    yield %wrapped
  }
  return %h
}"""

CASES = {
    "generic function at two sizes": Case(
        """module(%x: f32[3], %y: f32[m]) { %a = call square(%x) %b = call square(%y) return %a, %b }"""
        + SQUARE,
        lambda x, y: (x * x, y * y),
        [{"x": X, "y": LONG}, {"x": X, "y": X[:0]}],
    ),
    "recursion steered by data": Case(
        """module(%x: f32[m], %k: i64[]) {
          %before = neg(%x)
          %p = call power(%x, %k)
          %y = add(%p, %before)
          return %y
        }"""
        + POWER,
        lambda x, k: x**k - x,
        [{"x": X, "k": 1}, {"x": LONG, "k": 5}],
    ),
    "recursion steered by a constant": Case(
        "module(%x: f32[3]) { %y = call power(%x, i64[]{4}) return %y }" + POWER, lambda x: x**4, [{"x": X}]
    ),
    "two recursive calls": Case(
        """module(%n: i64[]) { %y = call fibonacci(%n) return %y }
        function fibonacci(%n: i64[]) -> (i64[]) {
          %small = less(%n, i64[]{2})
          %y = if(%small) block() { yield %n } block() {
            %i = sub(%n, i64[]{1})
            %a = call fibonacci(%i)
            %j = sub(%n, i64[]{2})
            %b = call fibonacci(%j)
            %sum = add(%a, %b)
            yield %sum
          }
          return %y
        }""",
        fibonacci,
        [{"n": 0}, {"n": 9}],
    ),
    "mutual recursion": Case(
        """module(%x: f32[3], %k: i64[]) { %y, %z = call ping(%x, %k) return %y, %z }
        function ping(%x: f32[3], %k: i64[]) -> (f32[3], i64[]) {
          %done = less_equal(%k, i64[]{0})
          %y, %z = if(%done) block() { yield %x, %k } block() {
            %j = sub(%k, i64[]{1})
            %a, %b = call pong(%j, %x)
            %c = add(%a, %x)
            yield %c, %b
          }
          return %y, %z
        }
        function pong(%k: i64[], %x: f32[3]) -> (f32[3], i64[]) {
          %double = add(%x, %x)
          %y, %z = call ping(%double, %k)
          %count = add(%z, i64[]{1})
          return %y, %count
        }""",
        lambda x, k: (x * (2 ** (k + 1) - 1), k),
        [{"x": X, "k": 0}, {"x": X, "k": 4}],
    ),
    "recursion over a size": Case(
        """module(%x: f32[m], %y: f32[3]) { %a = call reverse(%x) %b = call reverse(%y) return %a, %b }
        function reverse(%x: f32[n]) -> (f32[n]) {
          %size = sizes() shape=() values=[n]
          %short = less(%size, i64[]{2})
          %y = if(%short) block() { yield %x } block() {
            %head = slice(%x) sizes=[1] starts=[0] steps=[1]
            %tail = slice(%x) sizes=[n - 1] starts=[1] steps=[1]
            %rest = call reverse(%tail)
            %joined = concat(%rest, %head) axis=0
            yield %joined
          }
          return %y
        }""",
        lambda x, y: (x[::-1], y[::-1]),
        [{"x": LONG, "y": X}, {"x": X[:0], "y": X}],
    ),
    "result of a size known at run time": Case(
        """module(%x: f32[m], %k: i64[]) { %y = call grow(%x, %k) %z = neg(%y) return %z }
        function grow(%x: f32[n], %k: i64[]) -> [r](f32[r]) {
          %done = less_equal(%k, i64[]{0})
          %y = if(%done) block() { yield %x } block() {
            %j = sub(%k, i64[]{1})
            %longer = concat(%x, %x) axis=0
            %rest = call grow(%longer, %j)
            %all = concat(%rest, %x) axis=0
            yield %all
          }
          return %y
        }""",
        lambda x, k: -np.tile(x, 2 ** (k + 1) - 1),
        [{"x": X, "k": 0}, {"x": LONG, "k": 3}],
    ),
    "sizes that only an untaken branch objects to": Case(
        """module(%x: f32[3], %c: bool[]) { %y = call first(%x, %c) return %y }
        function first(%x: f32[n], %c: bool[]) {
          %y = if(%c) block() { %a = slice(%x) sizes=[1] starts=[7] steps=[1] yield %a }
                      block() { %b = slice(%x) sizes=[1] starts=[0] steps=[1] yield %b }
          return %y
        }""",
        lambda x, c: x[:1],
        [{"x": X, "c": False}],
    ),
    "function that is never inlined": Case(
        """module(%x: f32[4, 2]) {
          %y = loop(%x) defines(i < 3) block(%v) { %w = call layer(%v) yield %w }
          return %y
        }
        function layer(%x: f32[4, 2]) inline="never" {
          %product = matmul(%x, f32[2, 2]{1, 2, -1, 0.5})
          %y = relu(%product)
          return %y
        }""",
        lambda x: (layer := lambda v: np.maximum(v @ np.array([[1, 2], [-1, 0.5]]), 0))(layer(layer(x))),
        [{"x": np.arange(8, dtype=np.float32).reshape(4, 2)[::-1] - 2}],
    ),
    "closure passed to a function": Case(
        """module(%x: f32[m], %y: f32[m]) {
          %f = closure() block(%v: f32[m]) { %w = mul(%v, %y) yield %w }
          %a = call twice(%f, %x)
          %g = function square()
          %b = call twice(%g, %x)
          return %a, %b
        }"""
        + TWICE
        + SQUARE,
        lambda x, y: (x * y * y, x**4),
        [{"x": X, "y": X + 1}],
    ),
    "generic closure": Case(
        """module(%x: f32[m], %y: f32[3]) {
          %f = closure() defines(k) block(%v: f32[k]) { %w = concat(%v, %x) axis=0 yield %w }
          %a = apply(%f, %y)
          %b = apply(%f, %a)
          return %b
        }""",
        lambda x, y: np.concatenate([y, x, x]),
        [{"x": LONG, "y": X}],
    ),
    "closures passed through a recursion": Case(
        """module(%x: f32[m], %y: f32[m], %k: i64[]) {
          %f = closure() block(%v: f32[m]) { %w = add(%v, %y) yield %w }
          %g = closure() block(%v: f32[m]) { %w = call twice(%f, %v) %u = sub(%w, %x) yield %u }
          %a = call repeat(%f, %x, %k)
          %b = call repeat(%g, %x, %k)
          return %a, %b
        }"""
        + REPEAT
        + TWICE,
        lambda x, y, k: (x + k * y, x + k * (2 * y - x)),
        [{"x": X, "y": X * X, "k": 0}, {"x": LONG, "y": LONG + 1, "k": 6}],
    ),
    "function returned from a function": Case(
        """module(%x: f32[m], %y: f32[m], %k: i64[]) {
          %f = call adder(%y)
          %a = apply(%f, %x)
          %b = call repeat(%f, %x, %k)
          return %a, %b
        }
        function adder(%y: f32[n]) {
          %half = mul(%y, f32[]{0.5})
          %f = closure() block(%v: f32[n]) { %w = add(%v, %half) yield %w }
          return %f
        }"""
        + REPEAT,
        lambda x, y, k: (x + y / 2, x + k * y / 2),
        [{"x": X, "y": X * X, "k": 3}],
    ),
    "function built by a constant recursion": Case(
        """module(%x: f32[3]) {
          %f = function square()
          %g = call wrap(%f, i64[]{3})
          %y = apply(%g, %x)
          return %y
        }"""
        + WRAP
        + SQUARE,
        lambda x: x * x + 3,
        [{"x": X}],
    ),
    "function chosen by a constant": Case(
        """module(%x: f32[3], %k: i64[]) { %f = call pick(bool[]{true}, %k) %y = apply(%f, %x) return %y }
        function pick(%c: bool[], %k: i64[]) {
          %raise = closure() block(%v: f32[3]) { %w = call power(%v, %k) yield %w }
          %same = closure() block(%v: f32[3]) { yield %v }
          %f = if(%c) block() { yield %raise } block() { yield %same }
          return %f
        }"""
        + POWER,
        lambda x, k: x**k,
        [{"x": X, "k": 3}],
    ),
    "closure that captures a trip": Case(
        """module(%x: f32[m], %k: i64[]) {
          %f = closure() defines(s) block(%v: f32[s]) { %w = neg(%v) yield %w }
          %g, %ys = loop(%f) defines(i < m) block(%h) {
            %pick = closure() block(%v: f32[1]) {
              %item = slice(%x) sizes=[1] starts=[i] steps=[1]
              %w = add(%v, %item)
              yield %w
            }
            %sum = call repeat(%pick, f32[1]{0}, %k)
            %y = apply(%h, %sum)
            yield %h, %y
          }
          %z = apply(%g, %x)
          return %ys, %z
        }"""
        + REPEAT,
        lambda x, k: (-k * x[:, None], -x),
        [{"x": LONG, "k": 2}, {"x": X[:0], "k": 2}],
    ),
    "regions": Case(
        """module(%x: f32[m], %k: i64[1]) {
          %a, %b = region(%x, %k) kind="fused" block(%v, %count) {
            read_sizes(%count) defines(r)
            %head = slice(%v) sizes=[r] starts=[0] steps=[1]
            %inner = region(%head) kind="other" block(%h) { %e = exp(%h) yield %e }
            %sum = add(%v, %x)
            yield %inner, %sum
          }
          %y = concat(%a, %b) axis=0
          return %y
        }""",
        lambda x, k: np.concatenate([np.exp(x[: k[0]]), 2 * x]),
        [{"x": LONG, "k": [2]}],
    ),
    "sizes that turn out constant": Case(
        """module(%x: f32[6]) {
          %y = call shaped(%x, i64[2]{2, 3})
          %z = transpose(%y) permutation=(1, 0)
          return %z
        }
        function shaped(%x: f32[n], %shape: i64[2]) {
          read_sizes(%shape) defines(a, b)
          %y = reshape(%x) shape=[a, b]
          return %y
        }""",
        lambda x: x.reshape(2, 3).T,
        [{"x": np.arange(6, dtype=np.float32)}],
    ),
    "short loop that grows and stacks": Case(
        """module(%x: f32[3]) {
          %go, %count, %all, %sums = loop(bool[]{true}, i64[]{0}, %x) conditional=1 defines(i < 100, s)
              block(%on, %k, %v: f32[s]) {
            %next = add(%k, i64[]{1})
            %more = less(%next, i64[]{3})
            %longer = concat(%v, %x) axis=0
            %sum = reduce_sum(%longer) axes=(0) keep_dims=0
            yield %more, %next, %longer, %sum
          }
          return %all, %sums
        }""",
        lambda x: (np.tile(x, 4), x.sum() * np.arange(2, 5)),
        [{"x": X}],
    ),
}
