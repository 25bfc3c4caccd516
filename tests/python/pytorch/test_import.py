"""from_torch keeps PyTorch's meaning, and explains what it refuses."""

import gc

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import tensorkiln as kiln
from helpers.torch_checks import (
    Function,
    assert_runs_like,
    assert_same,
    check,
    eager,
    register_entry_point,
    run,
    small_cnn,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_module_and_exported_program():
    net, x = small_cnn(), torch.randn(2, 3, 8, 8)
    assert [port.name for port in check(net, x).inputs] == ["input"]
    assert_runs_like(kiln.compile(kiln.from_torch(torch.export.export(net, (x,)))), net, x)


def test_layers_stay_whole():
    net = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 5, 16)
    text = str(kiln.from_torch(net, (x,)))
    assert (text.count("layer_norm("), text.count("attention("), text.count("matmul(")) == (2, 1, 4)
    check(net, x)


def test_type_promotion_and_division():
    def mix(i, u, h, f, b):
        zero_dim = torch.tensor(2.5, dtype=torch.float64)
        divided = i / 2, i // -3, i % -3, torch.div(i, -3, rounding_mode="trunc"), f // 0.1, i / i
        compared = i > 1.5, u == 200, h < f, b > ~b
        return (
            *divided,
            *compared,
            i + u,
            u + 100,
            i * 0.5,
            h + f,
            h * zero_dim,
            b + b,
            b * 3,
            b.sum(),
            i.sqrt(),
        )

    i, u = torch.tensor([7, -7, 2, 1], dtype=torch.int32), torch.tensor([200, 1, 0, 255], dtype=torch.uint8)
    check(mix, i, u, torch.randn(4).half(), torch.tensor([1.0, -1, 0.3, 5]), torch.tensor([True, False] * 2))


def test_floats_wrap_into_narrow_integers():
    check(
        lambda x: (x.to(torch.uint8), x.to(torch.int8), x.short().copy_(x * 200)),
        torch.tensor([-1.5, 300.0, 7.9]),
    )


def test_int64_never_passes_through_a_double():
    check(lambda x: (x + (2**60 + 1), x // 3, x.clamp(max=2**62 + 1), x.max()), torch.tensor([2**62 + 3, 5]))


def test_writes_through_views():
    def write(x):
        y = x.clone()
        y[1:, ::2] = 5
        y[0].mul_(2)
        y.t()[1] += x[:, 0]
        y.view(-1)[3:7].neg_()
        left, right = y.chunk(2, 1)
        left.add_(right)
        return y, left

    check(write, torch.randn(4, 6))


def test_an_input_that_the_model_changes_stays_as_it_was():
    x = torch.randn(5)
    before = x.clone()
    check(lambda x: x.add_(1).relu_() * 2, x)
    assert torch.equal(x, before)


def test_nested_and_keyword_arguments():
    def nested(pair, extras, count, *, scale, unused=None):
        total = pair[0] + pair[1][0] * extras["gain"] * count
        return {"total": total, "parts": (total * scale, None, {"least": total.min()})}

    a, b, c, d = (torch.randn(3) for _ in range(4))
    model = check(nested, (a, [b]), {"gain": c}, 3, scale=d)
    assert [port.name for port in model.inputs] == ["pair_0", "pair_1_0", "extras_gain", "scale"]
    assert [port.name for port in model.outputs] == ["total", "parts_0", "parts_2_least"]


def test_one_example_given_twice_is_two_inputs():
    net, x = Function(lambda a, b: a - 2 * b), torch.randn(3)
    assert_runs_like(kiln.compile(kiln.from_torch(net, (x, x))), net, x, torch.randn(3))


def test_dynamic_batch_and_image_size():
    net = small_cnn()
    dims = {0: Dim("batch", max=16), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    model = check(net, torch.randn(2, 3, 8, 10), dynamic_shapes=(dims,))
    assert model.inputs[0].shape == ("batch", 3, "input_2", "input_3")
    for shape in (1, 3, 9, 6), (5, 3, 12, 15):
        assert_runs_like(model, net, torch.randn(shape))
    with pytest.raises(kiln.InputError, match="16"):
        model(torch.randn(17, 3, 8, 8))


def test_arithmetic_on_dynamic_sizes():
    def use_sizes(x, y):
        n = x.shape[0]
        return x[1:] * n, x[-1] / n**0.5, y.view(n, 2).sum(1) + torch.arange(n), x.flatten()[:n], x.var(0)

    n = Dim("n", min=4)
    model = check(use_sizes, torch.randn(6, 3), torch.randn(12), dynamic_shapes=({0: n}, {0: 2 * n}))
    assert_runs_like(model, use_sizes, torch.randn(9, 3), torch.randn(18))
    with pytest.raises(kiln.InputError, match="18"):
        model(torch.randn(9, 3), torch.randn(17))


def test_a_path_chosen_by_size_is_checked():
    net = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    model = check(net, torch.randn(4), dynamic_shapes=({0: Dim.AUTO},))
    assert_runs_like(model, net, torch.randn(6))
    with pytest.raises(kiln.InputError):
        model(torch.randn(5))


def test_numbers_read_from_tensors():
    def read(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * x.max().item(), torch.ones(n)

    model = check(read, torch.randn(6), torch.tensor(4))
    assert_runs_like(model, read, torch.randn(6), torch.tensor(0))
    with pytest.raises(kiln.InputError, match="fails a check"):
        model(torch.randn(6), torch.tensor(7))


def test_cond():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, x):
            y = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x.cos(), (x,))
            return torch.cond(x.shape[0] > 3, lambda y: y * 2, lambda y: y - 1, (y,))

    net = Branching().eval()
    model = check(net, torch.rand(3, 4), dynamic_shapes=({0: Dim("n")},))
    for x in -torch.rand(2, 4), torch.rand(5, 4):
        assert_runs_like(model, net, x)


def test_while_loop():
    def double(x):
        return torch.while_loop(lambda i, x: x.sum() < 100, lambda i, x: (i + 1, x * 2), (torch.tensor(0), x))

    assert_runs_like(check(double, torch.rand(3)), double, torch.full((3,), 50.0))


def test_attention_masks():
    def attend(q, k, v, mask):
        sdpa = functional.scaled_dot_product_attention
        grouped = sdpa(q, k[:, :2], v[:, :2], enable_gqa=True, scale=0.3)
        return sdpa(q, k, v, mask), sdpa(q, k, v, mask.float().log()), sdpa(q, k, v, is_causal=True), grouped

    mask = torch.rand(5, 7) > 0.4
    mask[2] = False
    check(attend, torch.randn(2, 4, 5, 8), torch.randn(2, 4, 7, 8), torch.randn(2, 4, 7, 8), mask)


def test_recurrent_layers():
    check(nn.LSTM(4, 6, bidirectional=True).eval(), torch.randn(3, 2, 4))


def test_the_module_has_the_weights_that_were_imported():
    net, x = nn.Linear(64, 64).eval(), torch.ones(2, 64)
    module, expected = kiln.from_torch(net, (x,)), eager(net, x)
    net.load_state_dict(nn.Linear(64, 64).state_dict())
    net.bias.detach().numpy().fill(7)
    del net
    gc.collect()
    assert_same(run(kiln.compile(module), x), expected)


@pytest.mark.parametrize("first", ["linear", "embedding"])
def test_tied_weights_are_stored_once(first, tmp_path):
    layer, x = {
        "linear": (nn.Linear(1024, 1024), torch.randn(2, 3, 1024)),
        "embedding": (nn.Embedding(1024, 1024), torch.randint(1024, (2, 3))),
    }[first]
    net = nn.Sequential(layer, nn.Tanh(), nn.Linear(1024, 1024)).eval()
    net[2].weight = layer.weight
    check(net, x).save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 4.5 * 2**20


def test_unsupported_operators_are_listed_together():
    net = nn.Sequential(
        nn.ReLU(), nn.Sequential(Function(lambda x: x.digamma())), Function(lambda x: x.erfinv())
    )
    with pytest.raises(kiln.ModelError, match=r'(?s)2 unsupported.*digamma.*"1\.0".*erfinv.*"2"'):
        kiln.from_torch(net.eval(), (torch.rand(3),))


def test_training_mode_is_refused():
    net, x = small_cnn(), torch.randn(2, 3, 8, 8)
    net[1].train()
    for model in net, torch.export.export(net, (x,)), nn.Sequential(nn.Dropout()):
        with pytest.raises(kiln.ModelError, match=r"(?s)training mode.*eval\(\)"):
            kiln.from_torch(model, (x,))


def test_a_failed_export_names_routes_that_work(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    register_entry_point()
    branching = Function(lambda x: x.cos() if x.sum() > 0 else x.sin())
    through_numpy = Function(lambda x: torch.from_numpy(x.exp().numpy().cumsum()) * 2)
    route = r'torch\.compile\(model, backend="tensorkiln"\)'
    cause = rf"values in a tensor\n  at .*test_import.py:\d+: branching.*\n.*{route}.*\n.*torch\.cond"
    for net, message in (branching, cause), (through_numpy, rf"(?s)numpy.*{route}"):
        with pytest.raises(kiln.ModelError, match=message):
            kiln.from_torch(net, (torch.rand(3),))
        fast = torch.compile(net, backend="tensorkiln")
        for x in torch.rand(3), -torch.rand(3):
            assert_same([fast(x)], [net(x)])
    assert list(tmp_path.glob("torch/*.so"))


def test_no_route_is_named_for_a_model_that_cannot_run():
    with pytest.raises(kiln.ModelError, match="fails on the example inputs") as caught:
        kiln.from_torch(nn.Linear(2, 3).eval(), (torch.rand(3),))
    assert "hint" not in str(caught.value)


def test_views_of_another_width():
    wide, narrow = (torch.int64, torch.float64, torch.float32), (torch.uint8, torch.int16, torch.int32)

    def views(x, flags):
        spectrum = torch.view_as_complex(x.float().view(-1, 4, 2))
        parts = [x.view(a).view(b) for a in wide + narrow for b in narrow[::2]]
        floats = (
            x.float().view(torch.bfloat16)[:, 1::2],
            x.half().view(torch.float32),
            spectrum.view(torch.float32),
        )
        return parts, floats, flags.view(torch.int32), flags.int().view(torch.bool)

    def inputs(count):
        return torch.randint(-(2**15), 2**15, (count, 8), dtype=torch.int16), torch.rand(count, 8) > 0.5

    rows = {0: Dim("rows")}
    assert_runs_like(check(views, *inputs(3), dynamic_shapes=(rows, rows)), views, *inputs(50))


def test_bits_pass_unchanged_through_a_view_as_narrow_floats():
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.int32)
    check(lambda x: [x.view(d).flip(0).view(torch.int64) for d in (torch.float16, torch.bfloat16)], bits)


def test_wrong_arguments():
    x = torch.randn(2)
    with pytest.raises(kiln.InputError, match="not str"):
        kiln.from_torch("net", (x,))
    with pytest.raises(kiln.InputError, match="tuple"):
        kiln.from_torch(small_cnn(), {"input": x})
    with pytest.raises(kiln.ModelError, match="cannot export"):
        kiln.from_torch(small_cnn(), (x,))
    with pytest.raises(kiln.ModelError, match="complex numbers"):
        kiln.from_torch(Function(lambda x: x + 1), (x.cfloat(),))
    with pytest.raises(kiln.InputError, match="operator"):
        kiln.register_torch_conversion("mine::swish")


def test_conversion_of_a_custom_operator():
    @torch.library.custom_op("kiln_tests::swish", mutates_args=())
    def swish(x: torch.Tensor, beta: float) -> torch.Tensor:
        return x / (1 + torch.from_numpy(2.718281828 ** (-beta * x.numpy())))

    swish.register_fake(lambda x, beta: torch.empty_like(x))
    net, x = Function(lambda x: swish(x, 1.5) + 1), torch.randn(7)
    with pytest.raises(kiln.ModelError, match=r"kiln_tests\.swish"):
        kiln.from_torch(net, (x,))
    kiln.register_torch_conversion(torch.ops.kiln_tests.swish)(lambda x, beta: x * torch.sigmoid(beta * x))
    check(net, x)


def test_interpolation_of_dynamic_sizes():
    def resize(x):
        interpolate = functional.interpolate
        return (
            interpolate(x, scale_factor=2),
            interpolate(x, scale_factor=1.5, mode="bilinear"),
            interpolate(x, (4, 9), mode="bilinear", antialias=True),
            interpolate(x, (9, 3), mode="bicubic", antialias=True),
            functional.adaptive_avg_pool2d(x, (3, 2)),
        )

    model = check(resize, torch.randn(1, 2, 7, 6), dynamic_shapes=({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},))
    assert_runs_like(model, resize, torch.randn(1, 2, 11, 5))


def test_sizes_that_depend_on_data():
    def select(x):
        y = x.clone()
        y[x < 0] = 0
        y[x > 1] = x[x > 1] * 2
        return y, x[x[:, 0] > 0].sum(1), x.relu().nonzero()

    model = check(select, torch.randn(5, 3))
    assert_runs_like(model, select, -torch.rand(5, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze().softmax(0),
        lambda x: x.squeeze(0) + 1,
        lambda x: x.squeeze((0, 1)),
        lambda x: x * 2 if x.shape[0] == 1 else x * 3,
        lambda x: x - x.mean(0) if x.size(0) > 1 else x,
    ],
)
def test_a_size_of_one_that_changes_the_meaning_is_refused(function):
    model = check(function, torch.zeros(3, 2), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_runs_like(model, function, torch.rand(2, 2))
    with pytest.raises(kiln.InputError, match=r"size is 1|size batch of 1"):
        model(torch.rand(1, 2))


def test_a_shortcut_for_a_size_of_one_is_no_obstacle():
    def total(x):
        return x[0] if x.shape[0] == 1 else x.sum(0) if x.shape[0] > 0 else x.new_ones(2)

    model = check(total, torch.rand(3, 2), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_runs_like(model, total, torch.rand(1, 2))
    with pytest.raises(kiln.InputError, match="size batch of 0"):
        model(torch.rand(0, 2))
