"""Each inference engine behind one call, at its best settings for latency, and in float32 unless named."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from .zoo import Arrays, Variant, example_inputs

Outputs = Sequence[NDArray[Any]]
Runner = Callable[[Arrays], Outputs]

TOLERANCE = 1e-4
# These only catch a wrong result. Seeded weights amplify rounding far more than trained ones do.
NARROW_TOLERANCES = {"high": 2e-2, "medium": 0.3, "openvino_default": 0.5}


def file_runner(engine: str, model: Path, folder: Path, threads: int, target: str = "cpu") -> Runner:
    """Any engine that takes an ONNX file."""
    if engine == "onnxruntime":
        return onnxruntime_runner(model, threads)
    if engine in ("openvino", "openvino_default"):
        return openvino_runner(model, threads, in_float32=engine == "openvino")
    precision = engine if engine in ("high", "medium") else "highest"
    return tensorkiln_runner(model, folder / f"{engine}.so", threads, target, precision)


def tensorkiln_runner(
    model: Path, artifact: Path, threads: int, target: str, precision: str = "highest"
) -> Runner:
    """Goes through a saved artifact, as a deployment does."""
    import tensorkiln

    tensorkiln.compile(model, target=target, precision=precision).save(artifact)
    return tensorkiln.load(artifact, threads=threads).run


def from_torch_runner(variant: Variant, artifact: Path, threads: int, target: str) -> Runner:
    """TensorKiln again, but with the model imported from PyTorch."""
    import torch

    import tensorkiln

    from .zoo.make import network_of

    examples = [torch.from_numpy(array) for array in example_inputs(variant).values()]
    tensorkiln.compile(tensorkiln.from_torch(network_of(variant), examples), target=target).save(artifact)
    model = tensorkiln.load(artifact, threads=threads)
    names = [port.name for port in model.inputs]
    return lambda inputs: model.run(dict(zip(names, inputs.values(), strict=True)))


def onnxruntime_runner(model: Path, threads: int, optimise: bool = True) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, inputs))


def openvino_runner(model: Path, threads: int, in_float32: bool = True) -> Runner:
    core = _import_openvino().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        **({"INFERENCE_PRECISION_HINT": "f32"} if in_float32 else {}),
    }
    compiled = core.compile_model(model, "CPU", settings)
    if compiled.get_property("INFERENCE_NUM_THREADS") < threads:
        # The latency hint stops at one thread per core.
        compiled = core.compile_model(model, "CPU", {**settings, "ENABLE_HYPER_THREADING": True})
    request = compiled.create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def torch_compile_runner(variant: Variant, threads: int, backend: str, freezing: bool) -> Runner:
    """torch.compile, on the network that the variant's ONNX file is exported from."""
    import torch

    from tensorkiln._torch.backend import compile_graph

    from .zoo.make import network_of

    torch.set_num_threads(threads)
    torch._dynamo.config.recompile_limit = 1000  # Every network has the same forward method.
    chosen: Any = compile_graph if backend == "tensorkiln" else backend
    compiled = torch.compile(
        network_of(variant), dynamic=False, backend=chosen, options={"freezing": freezing}
    )

    run = functools.partial(run_network, compiled)
    # Dynamo reads this setting too, and does not see the options.
    with torch._inductor.config.patch(freezing=freezing and backend == "inductor"):
        run(example_inputs(variant))
    return run


def run_network(network: Any, inputs: Arrays) -> Outputs:
    import torch

    with torch.no_grad():
        outputs = network(*map(torch.from_numpy, inputs.values()))
    return [output.numpy() for output in ([outputs] if torch.is_tensor(outputs) else outputs)]


def hold_peers_to_avx2() -> None:
    """Must come before OpenVINO and PyTorch are imported. ONNX Runtime has no such setting."""
    os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2")


def _import_openvino() -> ModuleType:
    # OpenVINO reports usage on import, unless importing its telemetry package fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    module: ModuleType = openvino
    return module


def relative_error(actual: Outputs, expected: Outputs) -> float:
    """The worst output's max |error| / max |reference|. A difference in number, shape, dtype or any
    integer counts as infinite, and so does a value that is not finite."""
    if len(actual) != len(expected):
        return np.inf
    return max(map(_output_error, actual, expected), default=0.0)


def _output_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return np.inf
    if np.array_equal(actual, expected):
        return 0.0
    if expected.dtype.kind != "f" or not expected.any():
        return np.inf
    error = float(np.abs(actual - expected).max() / np.abs(expected).max())
    return error if np.isfinite(error) else np.inf
