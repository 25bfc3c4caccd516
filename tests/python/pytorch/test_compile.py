"""The back end of torch.compile."""

import copy
import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorkiln as kiln
from helpers.sampling import seeds
from helpers.torch_checks import assert_same, eager, register_entry_point, small_cnn, tensors_in
from pytorch import programs


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    register_entry_point()
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda: {path: path.stat().st_ino for path in tmp_path.glob("torch/*.so")}


def compiled(net, **options):
    return torch.compile(net, backend="tensorkiln", **options)


def lines_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tensorkiln"]


def assert_like_eager(fast, net, *args):
    expected = eager(net, *args)
    assert_same(tensors_in(fast(*args)), expected)


@torch.no_grad()
def test_graphs_are_cached_on_disk(cache):
    net, x = small_cnn(), torch.randn(2, 3, 8, 8)
    assert_like_eager(compiled(net), net, x)
    files = cache()
    assert len(files) == 1
    torch.compiler.reset()
    assert_like_eager(compiled(net), net, x)
    assert cache() == files

    (path,) = files
    damaged = path.with_name("damaged")
    damaged.write_bytes(path.read_bytes()[:1000])
    damaged.replace(path)
    torch.compiler.reset()
    assert_like_eager(compiled(net), net, x)
    assert path.stat().st_size > 1000


@torch.no_grad()
def test_another_build_has_other_entries(cache, monkeypatch):
    net, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    assert len(kiln._compiler.build_id()) >= 32
    for build in "one", "another":
        monkeypatch.setattr(kiln._compiler, "build_id", lambda build=build: build)
        torch.compiler.reset()
        assert_like_eager(compiled(net), net, x)
    assert len(cache()) == 2


def fused_step(net):
    with torch.enable_grad():
        net(torch.randn(2, 3, 8, 8)).sum().backward()
    torch.optim.AdamW(net.parameters(), 0.5, fused=True).step()


CHANGES = {
    "fused optimiser": fused_step,
    "statistics": lambda net: (net.train()(torch.randn(4, 3, 8, 8) + 5), net.eval()),
    "data": lambda net: net[0].weight.data.mul_(2),
    "numpy": lambda net: net[-1].bias.detach().numpy().fill(3),
    "new data": lambda net: setattr(net[-1].weight, "data", torch.randn(5, 8)),
    "new parameter": lambda net: setattr(net[0], "bias", nn.Parameter(torch.randn(8))),
    "checkpoint": lambda net: net.load_state_dict(small_cnn().state_dict()),
}


@torch.no_grad()
def test_weights_are_read_on_every_call(cache):
    net, other, x = small_cnn(), small_cnn(), torch.randn(2, 3, 8, 8)
    fast = compiled(net)
    for name, change in CHANGES.items():
        before = fast(x)
        change(net)
        assert not torch.allclose(before, net(x)), name
        assert_like_eager(fast, net, x)
    assert_like_eager(compiled(other), other, x)
    assert len(cache()) == 1


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.state = nn.Linear(256, 256), torch.zeros(256)

    def forward(self, x):
        self.state = torch.tanh(self.dense(x) + self.state)
        return self.state


@torch.no_grad()
@pytest.mark.parametrize("freezing", [False, True])
def test_state_in_an_attribute_is_an_input(cache, freezing):
    net = Stream().eval()
    twin, fast = copy.deepcopy(net), compiled(net, options={"freezing": freezing})
    inputs = torch.randn(8, 256)
    assert_same([fast(x.clone()) for x in inputs], [twin(x) for x in inputs])
    sizes = [path.stat().st_size for path in cache()]
    assert len(sizes) <= 1 + freezing
    assert all((size > net.dense.weight.nbytes) == freezing for size in sizes)


@torch.no_grad()
def test_frozen_weights_are_each_instances_own(cache):
    first, second, x = small_cnn(), small_cnn(), torch.randn(2, 3, 8, 8)
    for net in first, second, first:
        assert_like_eager(compiled(net, options={"freezing": True}), net, x)
    assert len(cache()) == 2
    CHANGES["checkpoint"](first)
    assert_like_eager(compiled(first, options={"freezing": True}), first, x)


def test_unknown_options_are_refused():
    with pytest.raises(Exception, match='no option but "freezing"'):
        compiled(torch.sin, options={"freeze": True})(torch.ones(2))


@torch.no_grad()
def test_one_artifact_serves_every_size(cache):
    net = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast = compiled(net, dynamic=True)
    for batch, length in (3, 5), (4, 9), (6, 7):
        assert_like_eager(fast, net, torch.randn(batch, length, 16))
    assert len(cache()) == 1


def test_graph_breaks_structure_and_layout():
    def split(x, options):
        y = (x * options["gain"]).t().sin()
        if y.sum() > 0:
            y = y.t().view(-1)
        return {"y": y, "half": (x.bfloat16() * 2, x[0])}

    fast = compiled(split)
    for x, gain in (torch.rand(3, 4), 2.0), (-torch.rand(3, 4), 1.5), (torch.rand(3, 4), 0.5):
        assert_like_eager(fast, split, x, {"gain": gain})


def test_inputs_and_buffers_are_written_back():
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x.mul_(2)) + 1

    net, x = Accumulator().eval(), torch.ones(3)
    fast = compiled(net)
    with torch.inference_mode():
        assert [fast(x)[0].item() for _ in range(2)] == [3, 7]
    assert (x[0].item(), net.total[0].item()) == (4, 6)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(11, 16, padding_idx=0), nn.LayerNorm(16)
        self.query, self.shared, self.out = nn.Linear(16, 32), nn.Linear(16, 32), nn.Linear(32, 11)

    def forward(self, ids):
        x = self.norm(self.embed(ids))
        query = self.query(x).unflatten(-1, (4, 8)).transpose(1, 2)
        key, value = self.shared(x).unflatten(-1, (4, 8)).transpose(1, 2).chunk(2, 1)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        logits = self.out(F.dropout(F.gelu(mixed.transpose(1, 2).flatten(2)), 0.25))
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten())


def strided_cnn():
    layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, groups=16)]
    return nn.Sequential(
        *layers, nn.ConvTranspose2d(16, 4, 2, 2), nn.AvgPool2d(2), nn.Upsample(scale_factor=2)
    )


@pytest.mark.parametrize(
    ("make", "batch", "options"),
    [
        (small_cnn, lambda step: torch.randn(4, 3, 8, 8), {"options": {"freezing": True}}),
        (strided_cnn, lambda step: torch.randn(2, 3, 11, 10), {}),
        (Block, lambda step: torch.randint(11, (2 + step, 7 + step)), {"dynamic": True}),
    ],
)
def test_training_follows_eager(make, batch, options, caplog):
    def train(net, run):
        torch.manual_seed(1)
        optimiser, seen = torch.optim.SGD(net.parameters(), 0.1), []
        for step in range(3):
            optimiser.zero_grad()
            result = run(batch(step))
            result.square().mean().backward()
            seen += [result.detach(), torch.cat([weight.grad.flatten() for weight in net.parameters()])]
            optimiser.step()
        return [*seen, *net.buffers()]

    net = make().train()
    twin = copy.deepcopy(net)
    assert_same(train(net, compiled(net, **options)), train(twin, twin))
    assert [line for line in lines_in(caplog) if "bernoulli" not in line] == []


def test_checkpointing_draws_the_same_mask_again():
    def loss(x):
        return checkpoint(lambda y: F.dropout(y.sin(), 0.3).square(), x, use_reentrant=False).sum()

    x, gradients = torch.randn(4, 8, requires_grad=True), []
    for run in compiled(loss), loss:
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(run(x), x))
    assert_same(*gradients)


def test_a_result_may_view_an_argument_as_another_dtype():
    x = torch.ones(2, 4)
    compiled(lambda x: (x.view(torch.int16), x * 2))(x)[0].zero_()
    assert not x.any()


def test_gradients_that_are_only_flags():
    x = torch.randn(3, requires_grad=True)
    fast = compiled(lambda x: x.sin())
    for loss in (lambda y: y.sgn().sum(), lambda y: torch._neg_view(y).mul(x.detach()).sum()):
        assert_same(torch.autograd.grad(loss(fast(x)), x), torch.autograd.grad(loss(x.sin()), x))


def test_what_we_lack_runs_in_pytorch(cache, caplog):
    @torch.library.custom_op("kiln_tests::double_in_place", mutates_args=["x"])
    def double_in_place(x: torch.Tensor) -> None:
        x.numpy()[:] *= 2

    def mixed(x):
        y = (x.abs() + 1).digamma().exp().digamma() + torch.rand(x.shape)
        double_in_place(y)
        return torch.fft.rfft(y).abs() * y.shape[0], torch.linalg.inv(y @ y.t() + torch.eye(len(y)))

    fast = compiled(mixed, dynamic=True, fullgraph=True)
    with caplog.at_level(logging.WARNING, "tensorkiln"):
        for x in torch.rand(3, 4), torch.rand(5, 6):
            results = []
            for run in fast, mixed:
                torch.manual_seed(2)
                results.append(run(x))
            assert_same(*results)
    assert sum(line.startswith("aten.digamma.default runs in PyTorch") for line in lines_in(caplog)) == 1
    assert not any("\n" in line for line in lines_in(caplog))
    assert len(cache()) > 1


def test_sizes_from_data_and_control_flow():
    def select(x):
        kept = x[x > 0].digamma() * 2
        count = (x > 0.5).sum().item()
        return kept + count, torch.cond(x.sum() > 0, lambda x: x.softmax(0), lambda x: x.digamma(), (x,))

    fast = compiled(select, fullgraph=True)
    for x in torch.rand(6) - 0.3, torch.rand(6) - 0.9, -torch.rand(6):
        assert_like_eager(fast, select, x)


def test_results_are_ordinary_tensors():
    y = compiled(lambda x: x.t() * 2)(torch.ones(2, 3))
    assert (y._base, y.stride()) == (None, (1, 3))
    assert y.resize_(100)[:6].tolist() == [2] * 6


def test_strided_views_of_arguments_at_any_offset():
    def windows(x):
        return x.as_strided((2, 2), (1, 1)) + 1, x.as_strided((3,), (2,), 1) * 2

    fast, data = compiled(windows), torch.arange(12.0)
    for x in data[:5], data[3:8], data[7:]:
        assert_same(fast(x), windows(x))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("channels", "kernel"), [(3, 7), (20, 3), (129, 3), (48, 5), (600, 1), (150, (1, 3))]
)
@torch.no_grad()
def test_filters_that_are_inputs(memory_format, channels, kernel):
    net = nn.Conv2d(channels, 70, kernel, padding="same").to(memory_format=memory_format)
    assert_like_eager(compiled(net), net, torch.randn(1, channels, 9, 9).to(memory_format=memory_format))


@seeds(16, first=3)
def test_programs_of_views_writes_and_breaks(seed):
    programs.check(seed)


@pytest.mark.parametrize("seed", [86, 126, 159])
def test_programs_that_once_failed(seed):
    programs.check(seed)


def test_conversion_of_a_custom_operator():
    @torch.library.custom_op("kiln_tests::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(3 * x.numpy())

    triple.register_fake(lambda x: torch.empty_like(x))
    kiln.register_torch_conversion(triple)(lambda x: x * 3)
    assert_like_eager(compiled(lambda x: triple(x)), triple, torch.randn(5))


def test_graphs_without_arithmetic():
    def views(x):
        return x, x.t(), x.shape[0] * 2, torch.ones(2)

    assert_like_eager(compiled(views, dynamic=True), views, torch.randn(3, 4))


def test_fused_attention_without_gradients():
    net = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with torch.no_grad():
        assert_like_eager(compiled(net), net, torch.randn(2, 5, 16))
