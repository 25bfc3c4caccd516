"""A target and a precision, and what they mean for TensorKiln and for PyTorch."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

import tensorkiln as kiln

# The largest error, as a fraction of the largest value.
TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2, "high": 5e-3, "medium": 4e-2}
FLOATS = ["float32", "float16", "bfloat16"]


class Function(nn.Module):
    """Makes a module of a function, which gets the given layers and then the inputs."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*self.layers, *inputs)


@dataclass(frozen=True)
class Setting:
    target: str
    precision: str = "float32"
    """A dtype, or float32 with the target's option "tf32" or with that `precision` of `kiln.compile`."""
    is_torch_on_cpu: bool = False

    def at(self, precision: str) -> "Setting":
        return replace(self, precision=precision)

    @property
    def is_cuda(self) -> bool:
        return self.target.startswith("cuda")

    @property
    def device(self) -> str:
        """Where PyTorch runs, and where our inputs lie."""
        return "cuda" if self.is_cuda and not self.is_torch_on_cpu else "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision) if self.precision in FLOATS else torch.float32

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.precision]

    def compile(self, net: nn.Module, inputs: Sequence[Tensor], dynamic_shapes: object = None) -> kiln.Model:
        return self.build(kiln.from_torch(net.eval(), tuple(inputs), dynamic_shapes=dynamic_shapes))

    def build(self, module: kiln.Module, state: Mapping[str, str] | None = None) -> kiln.Model:
        option = "" if self.precision != "tf32" else ",tf32" if ":" in self.target else ":tf32"
        precision = self.precision if self.precision in ("high", "medium") else "highest"
        return kiln.compile(module, target=self.target + option, precision=precision, state=state)

    def place(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.to(self.device) for tensor in inputs]

    def run(self, model: kiln.Model, inputs: Sequence[Tensor]) -> list[Tensor]:
        return on_host(model(*self.place(inputs)))

    def expect(self, actual: Sequence[Tensor], expected: Sequence[Tensor], at_least: float = 0) -> float:
        """`at_least` is the tolerance for a computation that rounds more than its precision does."""
        error, tolerance = relative_error(actual, expected), max(self.tolerance, at_least)
        if error > tolerance:
            where = _where(actual, expected, tolerance)
            raise AssertionError(f"the error is {error:.2g}, above {tolerance:g}; {where}")
        return error


# By name, each with its precisions. A check raises if something is wrong, and may return the error it found.
Checks = dict[str, tuple[Callable[[Setting], float | None], Sequence[str]]]


def cast(inputs: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs]


def on_host(outputs: object) -> list[Tensor]:
    """Our outputs or PyTorch's, as a list of tensors."""
    return [_as_tensor(output).cpu() for output in pytree.tree_leaves(outputs)]


def reference(net: nn.Module, inputs: Sequence[Tensor], device: str = "cpu") -> list[Tensor]:
    """PyTorch's results in float64."""
    wide = copy.deepcopy(net).to(device).double().eval()
    with torch.no_grad():
        return on_host(wide(*(tensor.to(device) for tensor in cast(inputs, torch.float64))))


def relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Infinite if a shape, an integer, or the place of a NaN or an infinity differs."""
    worst = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape or (not theirs.is_floating_point() and not torch.equal(ours, theirs)):
            return math.inf
        if theirs.numel():
            worst = max(worst, _errors(ours, theirs).max().item())
    return worst


def _errors(ours: Tensor, theirs: Tensor) -> Tensor:
    ours, theirs = ours.double(), theirs.double()
    scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp_min(1e-30)
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return ((ours - theirs).abs() / scale).nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def _where(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> str:
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"output {position} is {list(ours.shape)}, not {list(theirs.shape)}"
        if not ours.numel():
            continue
        wrong = (
            _errors(ours, theirs) > tolerance if theirs.is_floating_point() else ours != theirs
        ).nonzero()
        if len(wrong):
            first, last = tuple(wrong[0].tolist()), tuple(wrong[-1].tolist())
            return (
                f"{len(wrong)} of output {position} {list(ours.shape)} are wrong, from {first} to {last}, "
                f"where the first is {ours[first].item():g}, not {theirs[first].item():g}"
            )
    return "nothing differs"


def _as_tensor(output: Any) -> Tensor:
    if isinstance(output, np.ndarray) and output.dtype.name == "bfloat16":
        return torch.from_numpy(output.view(np.int16)).view(torch.bfloat16)
    return output if isinstance(output, Tensor) else torch.from_dlpack(output)
