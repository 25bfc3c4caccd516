"""TVM's pass names and pass manager. The passes themselves have tests of their own."""

import numpy as np
import pytest

from relay.scripts import assert_same, evaluate, module_of, normal, operators_in, relay, tvm

const, nn, passes = relay.const, relay.nn, relay.transform
X, IMAGE = normal(2, 4), normal(1, 4, 6, 6)
FILTERS, SCALE = const(normal(4, 4, 3, 3)), const(np.abs(normal(4, 1, 1)))


def three(product, *shape):
    return lambda x: relay.Tuple([product(x, const(normal(*shape, seed=seed))) for seed in range(3)])


def atrous(x):
    blocks = nn.space_to_batch_nd(x, [2, 2], [[2, 2], [2, 2]])
    y = nn.conv2d(blocks, const(normal(3, 3, 6, 2)), data_layout="NHWC", kernel_layout="HWIO")
    return nn.batch_to_space_nd(y, [2, 2], [[0, 0], [0, 0]])


def fake_quantized(x):
    def real(q):
        return relay.qnn.op.dequantize(q, const(0.5), const(0))

    y = nn.conv2d(real(relay.cast(x, "int8")), real(const(normal(4, 4, 3, 3), "int8")))
    return relay.qnn.op.quantize(y, const(0.25), const(0))


@pytest.mark.parametrize(
    ("name", "build", "data", "counts"),
    [
        ("CombineParallelBatchMatmul", three(nn.batch_matmul, 1, 5, 4), X[None], {"nn.batch_matmul": 1}),
        ("CombineParallelConv2D", three(nn.conv2d, 2, 4, 3, 3), IMAGE, {"nn.conv2d": 1}),
        ("CombineParallelDense", three(nn.dense, 5, 4), X, {"nn.dense": 0}),
        ("DeadCodeElimination", lambda x: relay.Let(relay.var("v"), relay.exp(x), -x), X, {"exp": 0}),
        ("DivToMul", lambda x: x / const([4.0, 2.0, 8.0, 1.0]), X, {"divide": 0, "multiply": 1}),
        (
            "DynamicToStatic",
            lambda x: relay.reshape(x, const([2, 1]) * const(2)),
            X,
            {"reshape": 1, "kiln.read_sizes": 0},
        ),
        ("EliminateCommonSubexpr", lambda x: (x + x) * (x + x), X, {"add": 1}),
        ("FakeQuantizationToInteger", fake_quantized, IMAGE, {"nn.conv2d": 0, "kiln.integer_conv": 1}),
        ("FastMath", relay.exp, X, {"fast_exp": 1}),
        ("FlattenAtrousConv", atrous, IMAGE, {"nn.conv2d": 1, "reshape": 0}),
        ("FoldConstant", lambda x: x * (const(2.0) + const(3.0)), X, {"add": 0}),
        (
            "FoldExplicitPadding",
            lambda x: nn.conv2d(nn.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), FILTERS),
            IMAGE,
            {"nn.pad": 0},
        ),
        ("BackwardFoldScaleAxis", lambda x: nn.conv2d(x * SCALE, FILTERS) * SCALE, IMAGE, {"multiply": 1}),
        ("FoldScaleAxis", lambda x: nn.conv2d(x, FILTERS) * SCALE, IMAGE, {"multiply": 0}),
        ("ForwardFoldScaleAxis", lambda x: nn.conv2d(x * SCALE, FILTERS), IMAGE, {"multiply": 0}),
        ("LazyGradientInit", lambda x: relay.exp(x) + relay.zeros_like(x), X, {"add": 0}),
        ("ManifestLifetimes", lambda x: -relay.exp(x), X, {"memory.kill": 2}),
        ("PartialEvaluate", lambda x: relay.If(const(True), -x, relay.exp(x)), X, {"exp": 0}),
        (
            "SimplifyExpr",
            lambda x: relay.reshape(relay.reshape(x + const(0.0), (8,)), (4, 2)),
            X,
            {"reshape": 1, "add": 0},
        ),
        (
            "SimplifyInference",
            lambda x: nn.batch_norm(x, *[const(np.abs(X[0]))] * 4)[0],
            X,
            {"nn.batch_norm": 0},
        ),
    ],
)
def test_effect(name, build, data, counts):
    before = module_of(build, data)
    with tvm.transform.PassContext(opt_level=3):
        after = getattr(passes, name)()(before)
    # A pass that has nothing to do shows the native nodes that the module starts with.
    old, new = operators_in(passes.DefuseOps()(before)), operators_in(after)
    old |= operators_in(before)
    assert {key: new[key] for key in counts} == counts != {key: old[key] for key in counts}
    expected = evaluate(before, data)
    assert_same(
        evaluate(after, data),
        [each.numpy() for each in expected] if isinstance(expected, list) else expected.numpy(),
    )


def names(mod):
    return sorted(each.name_hint for each in mod.get_global_vars())


def test_passes_over_functions():
    x, y, z = (relay.var(name, shape=X.shape) for name in "xyz")
    marked, plain, apply = map(relay.GlobalVar, ("marked", "plain", "apply"))
    f = relay.var("f", relay.FuncType([x.checked_type], x.checked_type))
    mod = tvm.IRModule({"unused": relay.Function([y], y), plain: relay.Function([y], -y)})
    mod[marked] = relay.Function([y], y * y).with_attr("Inline", 1)
    mod[apply] = relay.Function([f, y], f(y))
    mod["main"] = relay.Function([x], relay.Function([z], z + x)(apply(plain, marked(x))))
    for one, expected in [
        (passes.Inline(), ["apply", "main", "plain", "unused"]),
        (passes.RemoveUnusedFunctions(), ["apply", "main", "marked", "plain"]),
        (passes.LambdaLift(), ["apply", "lambda0", "main", "marked", "plain", "unused"]),
    ]:
        assert names(one(mod)) == expected
        assert_same(evaluate(one(mod), X), X - X * X)
    assert names(passes.RemoveUnusedFunctions(["marked"])(mod)) == ["marked"]
    assert "@apply(@plain" in str(passes.EtaExpand()(mod))
    assert "@apply(@plain" not in str(passes.EtaExpand(expand_global_var=True)(mod))


def test_fusing_and_defusing():
    fused = passes.FuseOps()(module_of(lambda x: nn.relu(x + x), X))
    assert fused["main"].body.op.attrs["Primitive"] == 1
    assert passes.DefuseOps()(fused)["main"].body.op.name == "nn.relu"


def test_every_parameter_has_a_gradient():
    count = np.array(3, "int32")
    mod = passes.FirstOrderGradient()(module_of(lambda n, x: x * x * n.astype("float32"), count, X))
    assert_same(evaluate(mod, count, X, kind="vm"), [3 * X * X, [np.int32(0), 6 * X]])


@tvm.instrument.pass_instrument
class Recorder:
    def __init__(self):
        self.names = []

    def run_after_pass(self, mod, info):
        self.names.append(info.name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["FoldConstant"]),
        ({"opt_level": 3}, ["FoldConstant", "EliminateCommonSubexpr"]),
        ({"opt_level": 0, "required_pass": ["FastMath"]}, ["FastMath"]),
        ({"required_pass": ["FastMath"], "disabled_pass": ["FastMath", "FoldConstant"]}, []),
    ],
)
def test_levels(options, expected):
    recorder = Recorder()
    sequence = tvm.transform.Sequential(
        [passes.FoldConstant(), passes.EliminateCommonSubexpr(), passes.FastMath()]
    )
    with tvm.transform.PassContext(instruments=[recorder], **options):
        sequence(module_of(relay.exp, X))
    assert recorder.names == [*expected, "sequential"]
    assert tvm.transform.PassContext.current().opt_level == 2


def test_only_fold_scale_axis_heeds_the_level_when_called():
    mod = module_of(lambda x: relay.exp(nn.conv2d(x, FILTERS) * SCALE), IMAGE)
    assert set(operators_in(passes.FoldScaleAxis()(passes.FastMath()(mod)))) == {
        "nn.conv2d",
        "multiply",
        "fast_exp",
    }


def test_the_context_reaches_build():
    recorder, timer = Recorder(), tvm.ir.instrument.PassTimingInstrument()
    config = {"tir.disable_vectorize": True, "relay.backend.use_auto_scheduler": False}
    with tvm.transform.PassContext(
        3, ["FastMath"], ["FoldConstant", "AlterOpLayout"], [recorder, timer], config
    ):
        relay.build(module_of(relay.exp, X), "llvm")
        assert "SimplifyExpr: " in timer.render()
    assert "FastMath" in recorder.names and "FoldConstant" not in recorder.names
    with pytest.raises(AttributeError, match="Invalid config option"):
        tvm.transform.PassContext(config={"speed": 11})


def test_partitioning_binds_parameters_and_shows_the_back_end():
    w = normal(3, 4)
    mod = module_of(lambda x, w: relay.exp(nn.dense(x, w)), X, w)
    offloaded = relay.op.contrib.blas.partition_for_blas(mod, {"x1": w})
    assert [len(each["main"].params) for each in (mod, offloaded)] == [1, 1]
    assert [each.attrs.get("Compiler") for each in offloaded.functions.values()] == ["blas", None]
    steps = [passes.AnnotateTarget("blas"), passes.MergeCompilerRegions(), passes.PartitionGraph()]
    tvm.ir.assert_structural_equal(tvm.transform.Sequential(steps)(mod), offloaded)
    main = offloaded["main"]
    offloaded["main"] = relay.Function(main.params, -main.body)
    assert 'Compiler="blas"' in str(passes.FoldConstant()(offloaded))
    assert_same(evaluate(offloaded, X, kind="graph"), -np.exp(X @ w.T))
    assert_same(relay.create_executor("vm", mod, target="llvm -libs=cblas").evaluate()(X), np.exp(X @ w.T))
    with pytest.raises(NotImplementedError, match="no oneDNN"):
        relay.op.contrib.dnnl.partition_for_dnnl(mod)
