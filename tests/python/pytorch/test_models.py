"""Whole PyTorch models against eager execution. The cases marked `long` run under scripts/test-models."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
import transformers
from torch.export import Dim
from torch.jit._trace import trace
from torchvision.models import convnext, segmentation, swin_transformer

import tensorkiln as kiln
from benchmarks.zoo import Variant, example_inputs
from benchmarks.zoo.weights import randomise
from helpers.paths import BUILD
from helpers.torch_checks import assert_runs_like, assert_same, check, eager

long = pytest.mark.long

# One of each of torchvision's classification families.
FAMILIES = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
    mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5
    squeezenet1_1 swin_t swin_v2_t vgg11 vit_b_32 wide_resnet50_2
"""
OPTIONS = {name: {"aux_logits": False, "init_weights": False} for name in ("googlenet", "inception_v3")}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def images(batch, side):
    variant = Variant("inception_v3")
    full = torch.cat([torch.from_numpy(example_inputs(variant, seed)["input"]) for seed in range(batch)])
    return torch.nn.functional.interpolate(full, side)


def conditioned(net, side):
    """It is fitted to the first test image too. On an unseen one, a deep network's activations can explode
    until PyTorch's own float32 result is wrong by more than the tolerance."""
    calibration = images(2, side)
    randomise(net.eval(), lambda: net(calibration))
    return net


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("squeezenet1_1", 64),
        ("mobilenet_v3_small", 64),
        *(
            pytest.param(name, 299 if name == "inception_v3" else 224, marks=long)
            for name in FAMILIES.split()
        ),
    ],
)
def test_classifier(name, side):
    check(conditioned(torchvision.models.get_model(name, **OPTIONS.get(name, {})), side), images(1, side))


def test_small_swin():
    net = swin_transformer.SwinTransformer([4, 4], 16, [2], [2], [3, 3], num_classes=10)
    check(conditioned(net, 32), images(2, 32))


@long
@pytest.mark.parametrize("build", [segmentation.lraspp_mobilenet_v3_large, segmentation.deeplabv3_resnet50])
def test_segmentation(build):
    model = check(conditioned(build(weights_backbone=None), 160), images(1, 160))
    assert model.outputs[0].name == "out"


def small_convnext():
    return convnext.ConvNeXt([convnext.CNBlockConfig(96, 384, 1), convnext.CNBlockConfig(384, None, 1)])


RUN_WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = None
import numpy, tensorkiln
numpy.save("y.npy", tensorkiln.load("model.so")(numpy.load("x.npy")))
"""


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize(
    ("build", "side", "batch", "traced"),
    [
        (small_convnext, 32, 2, True),
        (small_convnext, 32, 16, False),
        pytest.param(torchvision.models.convnext_base, 224, 2, True, marks=long),
        pytest.param(torchvision.models.convnext_base, 224, 8, False, marks=long),
    ],
)
def test_convnext_is_no_larger_than_its_weights(build, side, batch, traced, tmp_path):
    net, x = conditioned(build(), side), images(batch, side)
    with torch.no_grad():
        source = trace(net, x, check_trace=False) if traced else net
    kiln.compile(kiln.from_torch(source, (x,))).save(tmp_path / "model.so")
    weights, size = sum(weight.nbytes for weight in net.parameters()), (tmp_path / "model.so").stat().st_size
    print(f"{size} bytes for {weights} bytes of weights")
    assert size <= 1.02 * weights + 2e6

    np.save(tmp_path / "x.npy", x.numpy())
    environment = {"PYTHONPATH": str(BUILD / "python")}
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_PYTORCH], cwd=tmp_path, env=environment, check=True)
    assert_same([torch.from_numpy(np.load(tmp_path / "y.npy"))], eager(net, x))


def sentences(batch, length):
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
    return {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask.long()}


def check_on_text(net):
    dims = {0: Dim("batch"), 1: Dim("length", max=net.config.max_position_embeddings)}
    inputs = sentences(2, 9)
    model = check(net.eval(), **inputs, dynamic_shapes=dict.fromkeys(inputs, dims))
    for batch, length in (1, 1), (3, 20):
        assert_runs_like(model, net, **sentences(batch, length))
    return model


def test_small_gpt2():
    sizes = {
        "n_layer": 1,
        "n_head": 2,
        "n_embd": 32,
        "vocab_size": 1000,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    check_on_text(transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False)))


@long
def test_distilbert():
    check_on_text(transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"))


@long
def test_distilgpt2(tmp_path):
    net = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    check_on_text(net).save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size <= 1.02 * sum(
        weight.nbytes for weight in net.parameters()
    ) + 2e6


@long
def test_vit():
    net = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    assert check(net.eval(), pixel_values=images(1, 224)).outputs[0].name == "logits"
