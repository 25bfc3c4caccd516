"""Building, typing, printing and rewriting Relay expressions."""

import numpy as np
import pytest

from relay.scripts import assert_same, evaluate, module_of, normal, operators_in, relay, tvm

const, infer = relay.const, relay.transform.InferType()
X = normal(2, 3)
KINDS = pytest.mark.parametrize("kind", ["debug", "graph", "vm"])


def test_constants_narrow_only_without_a_dtype():
    made = [
        const(1),
        const(1.0),
        const(True),
        const(np.ones(2)),
        const([1]),
        const(1, "int64"),
        const(tvm.nd.array(np.ones(2))),
    ]
    assert [each.data.dtype for each in made] == [
        "int32",
        "float32",
        "bool",
        "float32",
        "int32",
        "int64",
        "float64",
    ]


def test_bare_numbers_are_refused():
    x = relay.var("x", shape=(2,))
    for mistake in lambda: x + 1, lambda: 2.0 * x, lambda: relay.add(x, 1), lambda: relay.nn.relu(X):
        with pytest.raises(TypeError, match="const"):
            mistake()


def test_types_are_filled_in_a_copy():
    a, b = relay.var("a", shape=(2, 1)), relay.var("b", relay.TensorType([3]))
    mod = tvm.IRModule.from_expr(relay.Tuple([a + b, relay.argmax(b)]))
    main = infer(mod)["main"]
    assert main.ret_type == relay.TupleType([relay.TensorType((2, 3)), relay.scalar_type("int32")])
    assert [size.value for size in main.body[0].checked_type.shape] == [2, 3]
    assert main.checked_type.arg_types[1].concrete_shape == (3,)
    assert main.body[0].op.name == "add"
    with pytest.raises(ValueError, match="has not populated"):
        _ = mod["main"].body.checked_type


def test_weights_get_their_types_from_operators():
    y = relay.nn.conv2d(
        relay.var("data", shape=(1, 8, 8, 3)),
        relay.var("w"),
        channels=4,
        kernel_size=(3, 1),
        data_layout="NHWC",
        kernel_layout="HWIO",
    )
    y = relay.nn.batch_norm(y, *map(relay.var, "gbmv"), axis=3)[0]
    y = relay.nn.dense(relay.nn.batch_flatten(y), relay.var("fc"), units=5)
    shapes = {
        each.name_hint: each.checked_type.shape for each in infer(tvm.IRModule.from_expr(y))["main"].params
    }
    assert shapes == {"data": (1, 8, 8, 3), "w": (3, 1, 3, 4), **dict.fromkeys("gbmv", (4,)), "fc": (5, 192)}


def test_faulty_programs_are_explained():
    x, other = relay.var("x", shape=(2,)), relay.var("other")
    for function, message in [
        (relay.Function([x, other], x + other), "cannot infer the type of %other"),
        (relay.Function([x], x + other), "%other is free"),
        (relay.Function([x], relay.GlobalVar("nowhere")(x)), "no function @nowhere"),
        (relay.Function([x], x, relay.TensorType((3,))), r"declared as Tensor\[\(3\), float32\]"),
        (relay.Function([x], relay.TupleGetItem(x, 0)), "has no field 0"),
        (relay.Function([x], relay.Function([x], x)(x)), "bound more than once"),
        (relay.Function([x], relay.If(x, x, x)), "one bool"),
    ]:
        with pytest.raises(tvm.error.DiagnosticError, match=message):
            infer(tvm.IRModule.from_expr(function))


@KINDS
def test_tuples_nest(kind):
    pair = relay.var("pair", relay.TupleType([relay.TensorType(X.shape)] * 2))
    a, b = (relay.TupleGetItem(pair, i) for i in (0, 1))
    mod = tvm.IRModule.from_expr(relay.Tuple([a - b, relay.Tuple([relay.Tuple([b]), a])]))
    assert_same(evaluate(mod, (3 * X, X), kind=kind), [2 * X, [[X], 3 * X]])


def sum_up_to():
    mod, total, n = tvm.IRModule(), relay.GlobalVar("total"), relay.var("n", "int32")
    scope = relay.ScopeBuilder()
    with scope.if_scope(relay.greater(n, const(0))):
        rest = scope.let("rest", total(n - const(1)))
        scope.ret(n + rest)
    with scope.else_scope():
        scope.ret(n)
    mod[total] = relay.Function([n], scope.get())
    mod["main"] = relay.Function([n], total(n))
    return mod


@KINDS
def test_recursion_needs_no_return_type(kind):
    assert_same(evaluate(infer(sum_up_to()), np.int32(10), kind=kind), np.int32(55))


def test_a_global_can_be_evaluated():
    mod = sum_up_to()
    executor = relay.create_executor("vm", mod)
    assert_same(executor.evaluate(mod.get_global_var("total"))(4), np.int32(10))
    assert_same(executor.evaluate(mod.get_global_var("total")(const(3))), np.int32(6))


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_local_recursion_captures_and_grows(kind):
    row, loop = relay.var("row", shape=(1, 3)), relay.var("loop")
    i, rows = relay.var("i", "int32"), relay.var("rows", shape=(relay.Any(), 3))
    step = relay.If(i < const(3), loop(i + const(1), relay.concatenate([rows, row], 0)), rows)
    mod = tvm.IRModule.from_expr(relay.Let(loop, relay.Function([i, rows], step), loop(const(0), row)))
    assert_same(evaluate(mod, X[:1], kind=kind), X[:1].repeat(4, 0))


@KINDS
def test_functions_are_values(kind):
    x, y, v, f = relay.var("x", shape=X.shape), relay.var("y"), relay.var("v"), relay.var("f")
    twice = relay.GlobalVar("twice")
    mod = tvm.IRModule({twice: relay.Function([f, v], f(f(v)))})
    mod["main"] = relay.Function([x], twice(relay.Function([y], y * x), x))
    assert_same(evaluate(mod, X, kind=kind), X**3)


def test_dynamic_shapes_need_the_vm():
    x = relay.var("x", shape=(relay.Any(), 3))
    mod = infer(tvm.IRModule.from_expr(relay.reshape(relay.nn.relu(x), (-1,))))
    assert str(mod["main"].ret_type) == "Tensor[(?), float32]"
    run = relay.create_executor("vm", mod).evaluate()
    for rows in 1, 5:
        assert_same(run(normal(rows, 3)), normal(rows, 3).clip(0).ravel())
    with pytest.raises(tvm.TVMError, match="needs static shapes"):
        relay.build(mod, "llvm")


def test_deep_and_branching_graphs_stay_linear():
    x = y = relay.var("x", "float32")
    for _ in range(40):
        y = relay.If(y > const(0.0), y + const(1.0), const(0.0)) - y + y
    for _ in range(1500):
        y = -y
    mod = tvm.IRModule.from_expr(relay.Function([x], y))
    assert str(mod).count("negative") == 1500
    assert_same(evaluate(mod, 1.0), np.float32(41))


def test_text():
    x, w = relay.var("x", shape=X.shape), const(normal(4, 3))
    mod = tvm.IRModule.from_expr(relay.nn.softmax(relay.nn.dense(x, w) * const(2.0), axis=0))
    assert str(infer(mod)).splitlines() == [
        "def @main(%x: Tensor[(2, 3), float32]) -> Tensor[(2, 4), float32] {",
        "  %0 = nn.dense(%x, meta[relay.Constant][0] /* ty=Tensor[(4, 3), float32] */)"
        " /* ty=Tensor[(2, 4), float32] */;",
        "  %1 = multiply(%0, 2f) /* ty=Tensor[(2, 4), float32] */;",
        "  nn.softmax(%1, axis=0) /* ty=Tensor[(2, 4), float32] */",
        "}",
    ]
    assert "#[metadata]" in mod.astext() and "#[metadata]" not in mod.astext(show_meta_data=False)
    assert "  if (%0) {\n    %1 = subtract(%n, 1);\n    %2 = @total(%1);\n    let %rest = %2;" in str(
        sum_up_to()
    )


def test_structural_equality():
    def scaled(name, factor):
        x = relay.var(name, shape=(2,))
        return tvm.IRModule.from_expr(x * factor)

    six, folded = (
        scaled("x", const(6.0)),
        relay.transform.FoldConstant()(scaled("y", const(2.0) * const(3.0))),
    )
    tvm.ir.assert_structural_equal(six, folded)
    assert tvm.ir.structural_hash(six) == tvm.ir.structural_hash(folded)
    assert tvm.ir.structural_equal(six["main"], infer(scaled("z", const(6.0)))["main"])
    assert not tvm.ir.structural_equal(relay.var("x", "int8"), relay.var("x", "int8"))
    with pytest.raises(ValueError, match="StructuralEqual check failed"):
        tvm.ir.assert_structural_equal(scaled("x", const(7.0)), folded)


@pytest.mark.parametrize("rows", [2, relay.Any()])
def test_what_a_pass_gave_can_be_extended_and_bound(rows):
    x, w = relay.var("x", shape=(rows, 3)), relay.var("w", shape=(3,))
    main = relay.transform.SimplifyExpr()(tvm.IRModule.from_expr(relay.reshape(x * w, (-1,))))["main"]
    extended = relay.Function(main.params, relay.exp(main.body), None, main.type_params, main.attrs)
    bound = relay.build_module.bind_params_by_name(extended, {"w": X[0]})
    assert_same(evaluate(infer(tvm.IRModule.from_expr(bound)), X), np.exp(X * X[0]).ravel())


def test_a_script_writes_its_own_passes():
    @relay.transform.function_pass(opt_level=1)
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, function, mod, context):
            factor = self.factor

            class Mutator(relay.ExprMutator):
                def visit_constant(self, constant):
                    return constant * const(factor)

            return Mutator().visit(function)

    @tvm.transform.module_pass(opt_level=3)
    def never(mod, context):
        raise AssertionError

    fold, scale = relay.transform.FoldConstant(), Scale(3.0)
    mod = tvm.transform.Sequential([fold, scale, never, fold])(module_of(lambda x: x + const(2.0), X))
    assert (scale.info.name, scale.factor, operators_in(mod)) == ("Scale", 3.0, {"add": 1})
    assert_same(evaluate(mod, X), X + 6)
