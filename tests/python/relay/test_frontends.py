"""`relay.frontend` and `relay.testing.resnet`."""

import numpy as np
import onnx.parser
import pytest
import torch

from helpers import tiny_models
from helpers.tiny_models import WEIGHTS, dense_input, dense_reference
from relay.scripts import assert_same, evaluate, normal, operators_in, relay, tvm

from_onnx, from_pytorch = relay.frontend.from_onnx, relay.frontend.from_pytorch

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


def inputs_of(mod):
    return {each.name_hint: str(each.type_annotation) for each in mod["main"].params}


def test_onnx_shapes():
    frozen, params = from_onnx(tiny_models.dense(), {"x": np.int64([2, 4])})
    assert (inputs_of(frozen), params) == ({"x": "Tensor[(2, 4), float32]"}, {})
    for shapes in None, {"x": (relay.Any(), 4)}:
        mod, _ = from_onnx(tiny_models.dense(), shapes, dtype="float16")
        assert inputs_of(mod) == {"x": "Tensor[(?, 4), float32]"}
        assert_same(evaluate(mod, dense_input(3)), dense_reference(dense_input(3)))
    with pytest.raises(tvm.TVMError, match="nonsense"):
        from_onnx(tiny_models.dense(), {"nonsense": [1]})


def test_onnx_dtypes_and_opset():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax (x) }""")
    mod, _ = from_onnx(model, dtype={"x": "float64"}, opset=11)
    assert_same(evaluate(mod, np.ones((1, 2, 2))), np.full((1, 2, 2), 0.25))
    assert model.opset_import[0].version == 13


def test_onnx_defaults_are_constants_and_ranks_are_fixed():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        g (float[n, 1] x, float[1] gain = {2}) => (y) { scaled = Mul(x, gain)  y = Squeeze(scaled) }""")
    mod, _ = from_onnx(model)
    assert list(inputs_of(mod)) == ["x"] and len(model.graph.input) == 2
    assert_same(evaluate(mod, np.float32([[1], [2]])), np.float32([2, 4]))
    with pytest.raises(tvm.TVMError, match="has rank 0 in this run"):
        evaluate(mod, np.float32([[1]]))


def test_unfrozen_weights_are_trailing_parameters():
    model, x = tiny_models.dense(), dense_input()
    mod, params = from_onnx(model, {"x": x.shape}, freeze_params=False)
    assert (list(inputs_of(mod)), list(params), len(model.graph.initializer)) == (["x", "w"], ["w"], 1)
    assert_same(evaluate(mod, x, -WEIGHTS), dense_reference(x, -WEIGHTS))
    assert_same(relay.create_executor("graph", mod, params=params).evaluate()(x), dense_reference(x))


def test_what_decides_shapes_stays_frozen():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]> g (float[1, 1, 2] x) => (float[4] y)
        <float[3] scales = {1, 1, 2}, int64[1] flat = {4}, float gain = {3}>
        { wide = Resize (x, , scales)  row = Reshape (wide, flat)  y = Mul (row, gain) }""")
    mod, params = from_onnx(model, freeze_params=False)
    assert (list(params), mod["main"].ret_type.shape) == (["gain"], (4,))


def test_unsupported_operators_are_listed():
    with pytest.raises(tvm.error.OpNotImplemented, match="Telepathy"):
        from_onnx(tiny_models.unsupported())


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = torch.nn.Embedding(5, 4), torch.nn.BatchNorm1d(4)
        self.head = torch.nn.Linear(4, 5)
        self.head.weight = self.words.weight

    def forward(self, ids, x):
        y = self.norm(self.words(ids) + x)
        return self.head(y), (y, -y)


def test_pytorch():
    net, inputs = Net().eval(), (torch.tensor([4, 0, 2]), torch.randn(3, 4))
    traced = torch.jit.trace(net, inputs)
    mod, params = from_pytorch(traced, [("tokens", (3,)), ("any name", ((3, 4), "float32"))])
    assert list(inputs_of(mod)) == ["tokens", "any name", *params]
    assert set(params) == set(net.state_dict()) - {"head.weight", "norm.num_batches_tracked"}
    assert "nn.dense" in operators_in(mod)
    with torch.no_grad():
        expected = net(*inputs)
        net.head.bias.zero_()
    run = relay.create_executor("vm", mod, params=params).evaluate()
    assert_same(run(*(each.numpy() for each in inputs)), expected)
    with pytest.raises(RuntimeError, match="differs from the traced one"):
        from_pytorch(traced, [("tokens", (4,)), ("x", (4, 4))])


def test_pytorch_leaves_no_marks_on_gradients():
    x = torch.randn(2, 3)
    mod, _ = from_pytorch(torch.jit.trace(lambda x: x.detach() / x.norm(), x), [("x", (2, 3))])
    assert "with_gradient" not in str(mod)
    assert_same(relay.create_executor("vm", mod).evaluate()(x.numpy()), x / x.norm())


class Clipped(torch.nn.Module):
    def __init__(self, counts=False):
        super().__init__()
        self.layer, self.counts = torch.nn.Linear(4, 3), counts
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        if self.counts:
            self.calls += 1
        y = self.layer(x)
        if y.norm() > 3:
            y = y / y.norm()
        return y + self.calls


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_scripted_and_quantised_pytorch():
    net = Clipped().eval()
    small = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(net.layer).eval())
    for eager, script in (net, torch.jit.script(net)), (small, torch.jit.trace(small, torch.ones(2, 4))):
        mod, params = from_pytorch(script, [("data", (2, 4))])
        run = relay.create_executor("graph", mod, params=params).evaluate()
        for x in normal(2, 4) / 10, normal(2, 4) * 10:
            assert_same(run(x), eager(torch.from_numpy(x)).detach().numpy())
    with pytest.raises(tvm.TVMError, match=r"updates its buffers \['calls'\]"):
        from_pytorch(torch.jit.script(Clipped(counts=True).eval()), [("data", (2, 4))])


def test_the_seed_of_random_operators_is_no_parameter():
    x = np.zeros(4000, "float32")
    mod, _ = from_pytorch(
        torch.jit.trace(lambda x: x + torch.rand_like(x), torch.ones(4000), check_trace=False),
        [("x", x.shape)],
    )
    assert list(inputs_of(mod)) == ["x"]
    doubled = tvm.IRModule.from_expr(mod["main"].body * relay.const(2.0))
    for kind in "graph", "debug":
        assert evaluate(doubled, x, kind=kind).numpy().mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("layers", "weights"), [(18, 11_699_124), (50, 25_595_060)])
def test_resnet_has_the_usual_size(layers, weights):
    net = relay.testing.run_infer_type(relay.testing.resnet.get_net(1, 1000, layers))
    assert (net.params[0].name_hint, net.ret_type.shape) == ("data", (1, 1000))
    assert sum(np.prod(each.checked_type.shape) for each in net.params[1:]) == pytest.approx(
        weights, rel=1e-3
    )


def test_resnet_is_the_same_in_both_layouts():
    image = normal(2, 3, 8, 8)
    first, params = relay.testing.resnet.get_workload(2, 10, 8, (3, 8, 8))
    last, _ = relay.testing.resnet.get_workload(2, 10, 8, (8, 8, 3), layout="NHWC")
    moved = {
        name: value.numpy().transpose(2, 3, 1, 0) if len(value.shape) == 4 else value
        for name, value in params.items()
    }
    expected = relay.create_executor("debug", first, params=params).evaluate()(image).numpy()
    assert expected.std() > 0.01
    assert_same(
        relay.create_executor("graph", last, params=moved).evaluate()(image.transpose(0, 2, 3, 1)), expected
    )


@pytest.mark.parametrize("shapes", [None, {"x": [3], "y": [3]}])
def test_a_model_with_loops_and_checks_is_bound_extended_and_typed(shapes):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        g (float[n] x, float[m] y, int64 trips, float unused) => (float[n] z) <float gain = {2}> {
            start = Add (x, y)
            z = Loop (trips, , start) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
                on = Identity (go)
                w = Mul (v, gain)
            }>
        }""")
    mod, params = from_onnx(model, shapes, freeze_params=False)
    body = -relay.build_module.bind_params_by_name(mod["main"], {**params, "y": WEIGHTS[0]}).body
    typed = relay.transform.InferType()(tvm.IRModule.from_expr(body))
    assert set(inputs_of(typed)) == {"trips", "x", "unused"}
    assert "kiln.loop" in str(typed)
    run = relay.create_executor("vm", typed).evaluate()
    assert_same(run(trips=3, x=WEIGHTS[1], unused=0.0), -8 * (WEIGHTS[0] + WEIGHTS[1]))
