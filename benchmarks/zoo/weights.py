"""Random weights with which an error in any layer shows in the output.

Default initialisation does not do that: MobileNet's output is almost zero, ConvNeXt scales each
block by 1e-6, biases are zero and batch normalisation is the identity.
"""

from collections.abc import Callable

import torch
from torch import nn


def randomise(net: nn.Module, run: Callable[[], object]) -> None:
    """Draws every parameter from PyTorch's seeded generator, then fits each layer's scale to the
    activations that `run` sends through it."""
    with torch.no_grad():
        for name, parameter in net.named_parameters():
            _draw(name, parameter)
        hooks = []
        for layer in net.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.append(layer.register_forward_pre_hook(_fit_statistics))
            elif isinstance(layer, (nn.Conv1d, nn.Conv2d, nn.Linear)):
                hooks.append(layer.register_forward_hook(_fit_scale))
        run()
        for hook in hooks:
            hook.remove()


def _draw(name: str, parameter: torch.Tensor) -> None:
    if name.endswith("layer_scale"):
        parameter.uniform_(0.2, 0.6)
    elif "bias" in name:
        parameter.normal_(0.0, 0.2)
    elif parameter.dim() == 1:
        parameter.uniform_(0.6, 1.3)
    else:
        parameter.normal_(0.0, parameter[0].numel() ** -0.5)


def _fit_scale(layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
    scale = output.square().mean().rsqrt()
    for parameter in layer.parameters():
        parameter.mul_(scale)
    return output * scale


def _fit_statistics(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
    # Removing all of the mean makes a deep network chaotic, so that it magnifies rounding errors.
    # Removing none makes it forget its input.
    channels = inputs[0].transpose(0, 1).flatten(1)
    mean = 0.5 * channels.mean(1) + 0.1 * torch.randn(len(channels))
    variance = (channels - mean[:, None]).square().mean(1)
    layer.running_mean.copy_(mean)
    layer.running_var.copy_((variance + variance.mean()) * torch.empty_like(mean).uniform_(0.35, 0.65))
