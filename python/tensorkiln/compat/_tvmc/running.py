"""`tvmc.run`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import NotSupported
from .._runtime import devices
from .._runtime.arrays import to_numpy
from .._runtime.library import Library
from .._runtime.vm import VirtualMachine
from .model import TVMCException, TVMCPackage, TVMCResult

FILLERS: dict[str, Any] = {
    "zeros": np.zeros,
    "ones": np.ones,
    "random": lambda shape: np.random.uniform(-1, 1, shape),
}


def run(
    tvmc_package: TVMCPackage,
    device: str,
    hostname: str | None = None,
    port: int | str = 9090,
    rpc_key: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    fill_mode: str = "random",
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
) -> TVMCResult:
    """Without `benchmark`, the times are those of one run."""
    if not isinstance(tvmc_package, TVMCPackage):
        raise TVMCException("run takes a package: compile the model first")
    if hostname or rpc_key:
        raise NotSupported("TensorKiln has no RPC: copy the package to the other machine, and run it there")
    library, place = tvmc_package.load(), devices.device(device)
    machine, arrays = VirtualMachine(library, place), _complete(inputs or {}, library.model.inputs, fill_mode)
    repeat, number = (repeat, number) if benchmark else (1, 1)
    times = machine.benchmark(place, *arrays.values(), repeat=repeat, number=number, end_to_end=end_to_end)
    if profile:
        _profile(library, arrays)
    outputs = {f"output_{index}": output.numpy() for index, output in enumerate(machine.get_outputs())}
    return TVMCResult(outputs, times)


def _complete(given: Mapping[str, Any], ports: Sequence[Any], fill_mode: str) -> dict[str, Any]:
    """Every input in its order, and in its dtype."""
    if fill_mode not in FILLERS:
        raise TVMCException(f"unknown fill-mode: {fill_mode}")
    names = [port.name for port in ports]
    for name in given:
        if name not in names:
            raise TVMCException(f"the input tensor '{name}' is not in the graph. Expected inputs: {names}")

    def elements(port: Any) -> Any:
        if port.name in given:
            return to_numpy(given[port.name])
        if not all(isinstance(size, int) for size in port.shape):
            raise TVMCException(f"the input tensor '{port.name}' has a dynamic shape, and must be given")
        return np.asarray(FILLERS[fill_mode](port.shape))

    return {port.name: elements(port).astype(port.dtype, copy=False) for port in ports}


def _profile(library: Library, inputs: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        artifact, arrays = Path(folder, "mod.so"), Path(folder, "inputs.npz")
        library.model.save(artifact)
        np.savez(arrays, **inputs)
        command = [sys.executable, "-m", "tensorkiln", "bench", str(artifact), "--profile", "-i", str(arrays)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise TVMCException(f"cannot profile: {result.stderr}")
    print(result.stdout, end="")
