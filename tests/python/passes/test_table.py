"""The table of passes, the passes that clean a graph up, and the user's say in those of a compile."""

import functools
import inspect

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.paths import ROOT
from helpers.tiny_models import assert_matches
from tensorkiln import _compiler

X = np.array([[[-1.5, 2, 0.25, -4], [3, -0.5, 1, 8]]], np.float32)


def module(body):
    return kiln.parse(f"module(%x: f32[1, 2, 4]) {{ {body} return y = %y }}")


def windows(x, before, after, value):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after)], constant_values=value)
    return np.lib.stride_tricks.sliding_window_view(padded, 2, axis=2)


def pad(value):
    return f"%p = pad(%x, f32[]{{{value}}}) before=[0, 0, 2] after=[0, 0, 1]"


PADS = "dilations=(1) strides=(1) pads_before=[2] pads_after=[1]"
POOL = "kernel=(2) ceil_mode=0"

# The pass, the text before and after it, and what NumPy computes.
REWRITES = [
    ("dead_code_elimination", "%a = exp(%x) %b = neg(%a) %y = abs(%x)", "%y = abs(%x)", abs(X)),
    (
        "eliminate_common_subexpr",
        "%a = add(%x, f32[]{2}) %b = add(%x, f32[]{2}) %y = mul(%a, %b)",
        "%a = add(%x, f32[]{2}) %y = mul(%a, %a)",
        (X + 2) ** 2,
    ),
    ("fold_constant", "%a = add(f32[]{2}, f32[]{3}) %y = mul(%x, %a)", "%y = mul(%x, f32[]{5})", X * 5),
    (
        "fold_explicit_padding",
        pad(0) + "%y = conv(%p, f32[1, 2, 2]{1, 1, 1, 1}) groups=1",
        "%y = conv(%x, f32[1, 2, 2]{1, 1, 1, 1}) groups=1 " + PADS,
        windows(X, 2, 1, 0).sum(3).sum(1, keepdims=True),
    ),
    (
        "fold_explicit_padding",
        pad("-inf") + f"%y = max_pool(%p) {POOL}",
        f"%y = max_pool(%x) {POOL} {PADS}",
        windows(X, 2, 1, -np.inf).max(3),
    ),
    (
        "fold_explicit_padding",
        pad(0) + f"%y = avg_pool(%p) {POOL} count_padding=0",
        f"%y = avg_pool(%x) {POOL} count_padding=1 {PADS}",
        windows(X, 2, 1, 0).mean(3),
    ),
    (
        "fold_scale_axis",
        "%s = neg(f32[1, 1]{-3}) %c = conv(%x, f32[1, 2, 1]{1, 2}) groups=1 %y = mul(%c, %s)",
        "%y = conv(%x, f32[1, 2, 1]{3, 6}) groups=1",
        3 * X[:, :1] + 6 * X[:, 1:],
    ),
    (
        "fold_scale_axis",
        "%s = mul(%x, f32[2, 1]{2, 4}) %c = conv(%s, f32[1, 2, 1]{1, 2}) groups=1 %y = mul(%c, f32[]{3})",
        "%y = conv(%x, f32[1, 2, 1]{6, 24}) groups=1",
        6 * X[:, :1] + 24 * X[:, 1:],
    ),
    (
        "simplify_expr",
        "%a = add(f32[4]{0, 0, 0, 0}, %x) %b = cast(%a) to=f32 %c = reshape(%b) shape=[8]"
        "%d = sub(%c, f32[]{0}) %y = reshape(%d) shape=[4, 2]",
        "%y = reshape(%x) shape=[4, 2]",
        X.reshape(4, 2),
    ),
    (
        "simplify_inference",
        "%y = rms_norm(%x) axes=(2) epsilon=0.5",
        "%a = mul(%x, %x) %b = reduce_mean(%a) axes=(2) keep_dims=1 %c = add(%b, f32[]{0.5}) %d = sqrt(%c)"
        "%e = div(f32[]{1}, %d) %y = mul(%x, %e)",
        X / np.sqrt((X * X).mean(2, keepdims=True) + 0.5),
    ),
]


@pytest.mark.parametrize(
    ("name", "before", "after", "expected"), REWRITES, ids=[case[0] for case in REWRITES]
)
def test_rewrite(name, before, after, expected):
    result = getattr(kiln.passes, name)(module(before))
    assert result == module(after)
    for y in kiln.interpret(result, {"x": X})[0], kiln.compile(result)(X):
        np.testing.assert_allclose(y, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("fold_explicit_padding", pad(0) + f"%y = max_pool(%p) {POOL}"),
        ("fold_explicit_padding", pad(0) + f"%y = avg_pool(%p) {POOL} count_padding=0 {PADS}"),
        ("fold_explicit_padding", pad("-inf") + "%y = max_pool(%p) kernel=(1) strides=(2) ceil_mode=1"),
        ("simplify_expr", "%y = add(%x, f32[2, 1, 1]{0, 0})"),
        ("simplify_expr", "%y = add(%x, f32[4]{0, 0, 0, 1})"),
        ("simplify_expr", "%y = sub(f32[]{0}, %x)"),
        # -0 + 0 is +0, and the sign of the quotient's infinity shows it.
        ("simplify_expr", "%a = add(%x, f32[]{0}) %b = neg(%a) %y = div(f32[]{1}, %b)"),
    ],
)
def test_meaning_is_not_changed(name, body):
    assert getattr(kiln.passes, name)(module(body)) == module(body)


@pytest.mark.parametrize(
    "norm",
    [
        "batch_norm(%x, %s, %s, %s, %s)",
        "layer_norm(%x) axes=(2)",
        "instance_norm(%x, %s, %s)",
        "group_norm(%x, %s, %s) groups=1",
    ],
)
def test_every_norm_is_expanded(norm):
    before = module(f"%s = abs(f32[2]{{2, 3}}) %y = {norm} epsilon=0.1")
    after = kiln.passes.simplify_inference(before)
    assert "_norm" not in str(after)
    assert_matches(kiln.compile(after)(X), kiln.interpret(before, {"x": X})[0])


def test_python_and_the_manual_follow_the_table():
    functions = {name: f for name, f in vars(kiln.passes).items() if not name.startswith("_")}
    defaults = {
        name: {p.name: p.default for p in list(inspect.signature(f).parameters.values())[1:]}
        for name, f in functions.items()
    }
    assert defaults == _compiler.pass_defaults()
    manual = (ROOT / "docs" / "passes.md").read_text()
    for name, function in functions.items():
        assert function.__doc__ and f"| `{name}` |" in manual


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: kiln.passes.inline("model.onnx"), "takes a Module"),
        (lambda m: kiln.passes.combine_parallel_dense(m, min_num_branches=2.0), "must be an integer"),
        (lambda m: kiln.passes.combine_parallel_dense(m, to_batch="no"), "True or False"),
        (lambda m: kiln.passes.to_mixed_precision(m, "half a float"), "must be a dtype"),
        (lambda m: kiln.compile(m, passes=["FoldConstant"]), "did you mean fold_constant"),
        (lambda m: kiln.compile(m, disabled_passes=["fuse"]), "did you mean fuse_ops"),
        (lambda m: kiln.compile(m, disabled_passes=["expand_composites"]), "cannot be switched off"),
        (lambda m: kiln.compile(m, passes="inline"), "must be a list"),
        (lambda m: kiln.compile(m, passes=[3]), "a name or a function"),
        (lambda m: kiln.compile(m, passes=[str]), "must return a Module, not str"),
        (lambda m: kiln.compile(m, instrument=[]), "must be a function"),
    ],
)
def test_wrong_argument(call, message):
    with pytest.raises(kiln.InputError, match=message):
        call(module("%y = neg(%x)"))


def watch(**options):
    reports = []
    before = module("%a = add(f32[]{2}, f32[]{3}) %b = reduce_sum(%x) axes=(1) keep_dims=0 %y = div(%b, %a)")
    model = kiln.compile(before, instrument=reports.append, **options)
    assert all(report.seconds >= 0 for report in reports)
    return [report.name for report in reports], str(reports[-1].module), model(X)


def test_passes_are_switched_on_and_off():
    for options, folds in [
        ({}, True),
        ({"opt_level": 0}, False),
        ({"opt_level": 0, "passes": ["fold_constant"]}, True),
        ({"disabled_passes": ["fold_constant", "partial_evaluate"]}, False),
        (
            {"opt_level": 0, "passes": ["fold_constant"], "disabled_passes": [kiln.passes.fold_constant]},
            False,
        ),
    ]:
        names, text, y = watch(**options)
        assert ("fold_constant" in names, "f32[]{5}" in text) == (folds, folds), options
        assert_matches(y, X.sum(1) / 5)


def test_level_4_adds_fast_math_and_branch_merging():
    added = set(watch(opt_level=4)[0]) - set(watch()[0])
    assert added >= {
        "fast_math",
        *(f"combine_parallel_{kind}" for kind in ("conv2d", "dense", "batch_matmul")),
    }


def test_own_passes_run_first_and_in_order():
    def swap(graph, old, new):
        return kiln.parse(str(graph).replace(old, new))

    names, _, y = watch(
        passes=[kiln.passes.fold_constant, functools.partial(swap, old="{5}", new="{8}"), "inline"]
    )
    assert names[:3] == ["fold_constant", "swap", "inline"]
    assert_matches(y, X.sum(1) / 8)


def test_exceptions_of_callbacks_reach_the_caller():
    def fail(_):
        raise KeyError("mine")

    for options in {"passes": [fail]}, {"instrument": fail}:
        with pytest.raises(KeyError, match="mine"):
            kiln.compile(tiny_models.dense(), **options)
