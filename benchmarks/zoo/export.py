"""Writes a PyTorch network as ONNX, with either exporter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from .catalog import entry_of, example_inputs
from .variant import Variant
from .weights import randomise


class Network(nn.Module):
    """Gives a library's model the form that ONNX needs: tensors in, named tensors out."""

    def __init__(
        self,
        net: nn.Module,
        call: Callable[..., object] = lambda net, *inputs: net(*inputs),
        outputs: Sequence[str] = ("output",),
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.net = net
        self.call = call
        self.outputs = list(outputs)
        self.pretrained = pretrained
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.call(self.net, *inputs)


def prepare(build: Callable[[Variant], Network], variant: Variant) -> Network:
    """Builds the network, with the same weights for every batch size, length and exporter."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build(variant)
        if not network.pretrained:
            batch = 4 if entry_of(variant).axes else 1
            inputs = _tensors(Variant(variant.name, batch, small=variant.small))
            randomise(network, lambda: network(*inputs.values()))
    return network


def export(network: Network, variant: Variant, path: Path) -> None:
    # A dimension that is 1 in the example would be taken for a constant.
    inputs = _tensors(replace(variant, batch=2, tokens=7) if variant.symbolic else variant)
    axes = {name: _named_axes(variant, name) for name in inputs}
    options: dict[str, object]
    if variant.exporter == "dynamo":
        options = {"dynamo": True, "external_data": False, "optimize": variant.folded}
        if variant.symbolic:
            options["dynamic_shapes"] = (tuple(axes.values()),)
    else:
        options = {"dynamo": False, "opset_version": 17, "do_constant_folding": variant.folded}
        if variant.symbolic:
            options["dynamic_axes"] = axes
    torch.onnx.export(
        network,
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=network.outputs,
        verbose=False,
        **options,
    )


def _tensors(variant: Variant) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in example_inputs(variant, seed=1).items()}


def _named_axes(variant: Variant, input_name: str) -> dict[int, str]:
    return next((axes for start, axes in entry_of(variant).axes.items() if input_name.startswith(start)), {})
