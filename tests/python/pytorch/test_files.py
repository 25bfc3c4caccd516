"""TorchScript, PyTorch's files, and living in one process with other frameworks."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

import tensorkiln as kiln
from helpers.paths import BUILD
from helpers.torch_checks import Function, assert_runs_like, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore::torch.jit.TracerWarning")


class Shuffle(nn.Module):
    """It computes with sizes, which the tracer records as tensors."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 8)

    def forward(self, x: torch.Tensor, ids: torch.Tensor):
        y = self.layer(x)
        batch, width = y.size()
        y = y.view(batch, 2, width // 2).transpose(1, 2).reshape(batch, -1)
        y[:, :2] += 1
        for part in y.chunk(2, 1):
            ids = ids + part.argmax(1)
        return y / width * 0.5, ids * 2, ids / 2


def shuffle_inputs(batch):
    return torch.randn(batch, 6), torch.randint(9, (batch,), dtype=torch.int32)


def python(*arguments, status=0):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment, timeout=600
    )
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("how", ["trace", "script", "freeze"])
def test_torchscript_with_a_dynamic_batch(how):
    net = Shuffle().eval()
    captured = script(net) if how == "script" else trace(net, shuffle_inputs(3))
    captured = freeze(captured) if how == "freeze" else captured
    batch = {0: Dim("batch")}
    model = kiln.compile(kiln.from_torch(captured, shuffle_inputs(3), dynamic_shapes=(batch, batch)))
    assert [(port.name, port.shape) for port in model.inputs] == [("x", ("batch", 6)), ("ids", ("batch",))]
    assert_runs_like(model, net, *shuffle_inputs(5))


def test_traced_module_remembers_its_examples():
    net, x = small_cnn(), torch.randn(2, 3, 8, 8)
    assert_runs_like(kiln.compile(kiln.from_torch(trace(net, x))), net, x)


def test_fused_attention_of_a_trace_without_gradients():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.second = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, x, padding):
            x = self.second(self.first(x, src_key_padding_mask=padding))
            return self.attention(x, x, x)

    net, inputs = Encoder().eval(), (torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]))
    with torch.no_grad():
        traced = trace(net, inputs, check_trace=False)
    assert "_transformer_encoder_layer_fwd" in str(traced.inlined_graph)
    assert_runs_like(kiln.compile(kiln.from_torch(traced)), net, *inputs)


def test_torchscript_errors():
    x = torch.rand(2, 3, 8, 8)
    net = nn.Sequential(nn.ReLU(), nn.Sequential(Function(lambda x: x.digamma())))
    with pytest.raises(kiln.ModelError, match=r'digamma.*"1\.0"'):
        kiln.from_torch(trace(net, x), (x,))
    with pytest.raises(kiln.ModelError, match="training mode"):
        kiln.from_torch(trace(small_cnn().train(), x, check_trace=False), (x,))
    with pytest.raises(kiln.InputError, match='"x"'):
        kiln.from_torch(script(Shuffle()))


def test_shapes_of_a_torchscript_file():
    net = Shuffle().eval()
    trace(net, shuffle_inputs(3)).save("model.pt")
    assert_runs_like(kiln.compile("model.pt"), net, *shuffle_inputs(3))
    model = kiln.compile("model.pt", shapes={"x": ("n", 6), "ids": ("n",)})
    assert_runs_like(model, net, *shuffle_inputs(4))


def test_shapes_of_an_exported_file():
    net = small_cnn()
    program = torch.export.export(net, (torch.randn(2, 3, 8, 8),), dynamic_shapes=({0: Dim("n", max=9)},))
    torch.export.save(program, "model.pt2")
    assert_runs_like(kiln.compile("model.pt2"), net, torch.randn(3, 3, 8, 8))
    for shapes, message in [
        ({"input": (10, 3, 8, 8)}, "from 0 to 9"),
        ({"input": (2, 3, 8, 9)}, "fixed at 8"),
        ({"input": (2, 3)}, "4 dimensions"),
        ({"image": (2, 3, 8, 8)}, "no input"),
    ]:
        with pytest.raises(kiln.InputError, match=message):
            kiln.compile("model.pt2", shapes=shapes)

    report = json.loads(
        python("-m", "tensorkiln", "compile", "model.pt2", "--shape", "input=5x3x8x8", "--json")
    )
    assert report["bytes"] == os.path.getsize(report["artifact"])
    assert_runs_like(kiln.load("model.so"), net, torch.randn(5, 3, 8, 8))
    assert "5, 3, 8, 8" in python("-m", "tensorkiln", "inspect", "model.so")
    python("-m", "tensorkiln", "verify", "model.so", "model.pt2")

    text = python("-m", "tensorkiln", "opt", "model.pt2", "--shape", "input=k,3,8,8", "--passes", "fast_math")
    assert "f32[k, 3, 8, 8]" in text
    assert_runs_like(kiln.compile(kiln.parse(text)), net, torch.randn(3, 3, 8, 8))


def test_a_saved_path_chosen_by_size_is_checked():
    net = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    torch.export.save(
        torch.export.export(net, (torch.randn(4),), dynamic_shapes=({0: Dim.AUTO},)), "model.pt2"
    )
    model = kiln.compile("model.pt2")
    assert_runs_like(model, net, torch.randn(6))
    with pytest.raises(kiln.InputError):
        model(torch.randn(5))


def test_files_that_are_not_models(tmp_path):
    torch.save(small_cnn().state_dict(), "weights.pt")
    (tmp_path / "cut.pt2").write_bytes((tmp_path / "weights.pt").read_bytes()[:900])
    for name, message in (
        ("weights.pt", "checkpoint"),
        ("cut.pt2", "cut short"),
        ("absent.pt", "No such file"),
    ):
        with pytest.raises(kiln.Error, match=message):
            kiln.compile(name)
    assert "names nothing" in python("-m", "tensorkiln", "compile", "cut.pt2", "--shape", "1,2", status=2)


def test_the_native_command_points_to_python():
    with open("model.PT", "wb") as file:
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.zeros(2),)), file)
    result = subprocess.run([BUILD / "kiln", "compile", "model.PT"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "python -m tensorkiln" in result.stderr


def test_pytorch_is_optional():
    script = "import sys; sys.modules['torch'] = None; import tensorkiln; tensorkiln.from_torch(None)"
    assert "tensorkiln[torch]" in python("-c", script, status=1)


FRAMEWORKS = "import onnx, onnxruntime, torch, transformers"
OURSELVES = "import tensorkiln, tensorkiln._compiler"


@pytest.mark.parametrize("imports", [(OURSELVES, FRAMEWORKS), (FRAMEWORKS, OURSELVES)], ids=["first", "last"])
def test_any_order_of_imports_exits_cleanly(imports):
    use = (
        "module = tensorkiln.from_torch(torch.nn.Linear(2, 3).eval(), (torch.ones(2),))",
        "print(tensorkiln.compile(module)(torch.ones(2)).shape)",
    )
    assert python("-c", "\n".join((*imports, *use))) == "(3,)\n"
