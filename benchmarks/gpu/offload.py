"""Checks of the back ends for NVIDIA's libraries."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn, randn
from torch.nn import functional

import tensorkiln as kiln

from .setting import Checks, Function, Setting, cast, on_host, reference, relative_error

Case = tuple[nn.Module, list[Tensor]]


def _compile(
    backend: str, setting: Setting, case: Case, dynamic_shapes: object = None, **options: bool
) -> kiln.Model:
    net, inputs = case
    module = kiln.from_torch(net.eval(), tuple(inputs), dynamic_shapes=dynamic_shapes)
    module = kiln.partition(
        module, backend, **options, **({"tf32": True} if setting.precision == "tf32" else {})
    )
    if not module.functions:
        raise AssertionError(f"{backend} has claimed nothing")
    return kiln.compile(module, target=setting.target)


def check(backend: str, make: Callable[[], Case], setting: Setting, **options: bool) -> float:
    """It must match PyTorch and the compiled kernels, and give the same bits again and after reloading."""
    net, inputs = make()
    net, inputs = net.to(setting.dtype), cast(inputs, setting.dtype)
    model = _compile(backend, setting, (net, inputs), None, **options)
    first = setting.run(model, inputs)
    error = setting.expect(first, reference(net, inputs))
    native = setting.run(setting.compile(net, inputs), inputs)
    if (difference := relative_error(first, native)) > 2 * setting.tolerance:
        raise AssertionError(f"it differs from the compiled kernels by {difference:.2g}")
    others = setting.place([-tensor for tensor in inputs])
    for again in model, model, model, pickle.loads(pickle.dumps(model)):
        again(*others)
        for given in setting.place(inputs), inputs:
            if difference := relative_error(on_host(again(*given)), first):
                raise AssertionError(f"a later run differs from the first by {difference:.2g}")
    return error


def _without_pytorch(backend: str, make: Callable[[], Case], setting: Setting) -> float:
    """In this process PyTorch has opened the libraries. In another, the back end must find them itself."""
    net, (x,) = make()
    program = "import numpy, tensorkiln; numpy.save('y.npy', tensorkiln.load('./m.so')(numpy.load('x.npy')))"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        _compile(backend, setting, (net, [x])).save(Path(folder, "m.so"))
        np.save(Path(folder, "x.npy"), x.numpy())
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, check=False
        )
        if done.returncode != 0:
            raise AssertionError(f"it ended with status {done.returncode}: {done.stderr[-700:].decode()}")
        return setting.expect([torch.from_numpy(np.load(Path(folder, "y.npy")))], reference(net, [x]))


def dense_constant() -> Case:
    return nn.Linear(64, 64, bias=False), [randn(12, 128, 64)]


def dense_parameter() -> Case:
    return Function(functional.linear), [randn(12, 128, 64), randn(64, 64)]


def _epilogues() -> Case:
    layers = nn.Linear(64, 96), nn.GELU("tanh"), nn.Linear(96, 80), nn.ReLU(), nn.Linear(80, 72), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(72, 40), nn.LayerNorm(40)), [3 * randn(5, 33, 64)]


def _odd_sizes() -> Case:
    layers = nn.Linear(37, 19), nn.GELU("tanh"), nn.Linear(19, 1)
    net = Function(lambda layers, x, y: (layers(x), layers(y)), nn.Sequential(*layers))
    return net, [randn(101, 37), randn(1, 37)]


def _batched() -> Case:
    net = Function(lambda a, b, c: (a @ b, a @ b[:, :1], c @ b, a[:, :1] @ b[0], a @ c[0]))
    return net, [randn(3, 4, 17, 24), randn(3, 4, 24, 9), randn(5, 24)]


def _with_nan(layer: nn.Module, *shape: int) -> Case:
    x = randn(*shape)
    x.view(-1)[x.numel() // 2] = torch.nan
    return nn.Sequential(layer, nn.ReLU()), [x]


def _product_of_nan() -> Case:
    return _with_nan(nn.Linear(16, 24), 8, 16)


def _convolution_of_nan() -> Case:
    return _with_nan(nn.Conv2d(8, 16, 3, padding=1), 3, 8, 9, 9)


def _convolutions() -> Case:
    norm = nn.BatchNorm2d(32)
    for statistic in (*norm.parameters(), norm.running_mean, norm.running_var):
        nn.init.uniform_(torch.as_tensor(statistic), 0.5, 1.5)
    first = nn.Conv2d(3, 32, 7, 2, 3, bias=False), norm, nn.ReLU()
    grouped = (
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Tanh(),
        nn.Conv2d(32, 24, (3, 1), (1, 2), (2, 0), 2, 4),
    )
    return nn.Sequential(*first, nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), *grouped), [randn(2, 3, 33, 40)]


def _one_convolution() -> Case:
    return nn.Conv2d(8, 16, 3, padding=1), [randn(2, 8, 9, 11)]


def _other_ranks() -> Case:
    layers = nn.Conv1d(6, 10, 5, 2, 2), nn.Conv3d(4, 8, 3, padding=1)
    net = Function(lambda line, cube, x, y: (line(x).relu(), cube(y).relu()), *layers)
    return net, [randn(3, 6, 41), randn(2, 4, 5, 6, 7)]


def _softmaxes() -> Case:
    net = Function(lambda x: (x.softmax(-1), x.softmax(1), x.log_softmax(0), (40 * x).log_softmax(-1)))
    return net, [randn(3, 17, 5, 130)]


def _streams_and_sizes(backend: str, net: nn.Module, rest: Sequence[int], setting: Setting) -> None:
    """Kernels before and after the regions, from several threads, each with its own stream and sizes."""
    model = _compile(backend, setting, (net, [randn(2, *rest)]), ({0: torch.export.Dim("batch")},))
    batches = [randn(batch, *rest) for batch in (1, 7, 64, 7)]
    expected = [reference(net, [x]) for x in batches]

    def work(first: int) -> None:
        with torch.cuda.stream(torch.cuda.Stream() if setting.device == "cuda" else None):
            for turn in range(first, first + 12):
                setting.expect(setting.run(model, [batches[turn % 4]]), expected[turn % 4])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def _cublas_streams(setting: Setting) -> None:
    layers = (
        nn.Tanh(),
        nn.Linear(64, 64),
        nn.LayerNorm(64),
        nn.Linear(64, 32),
        nn.Softmax(-1),
        nn.LayerNorm(32),
    )
    _streams_and_sizes("cublas", nn.Sequential(*layers), (9, 64), setting)


def _cudnn_streams(setting: Setting) -> None:
    layers = nn.Tanh(), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 1), nn.Tanh()
    _streams_and_sizes("cudnn", nn.Sequential(*layers), (8, 12, 12), setting)


def _tensorrt_streams(setting: Setting) -> None:
    layers = nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2, dilation=2), nn.Conv2d(16, 8, 1), nn.Tanh()
    _streams_and_sizes("tensorrt", nn.Sequential(*layers), (8, 12, 12), setting)


def _tensorrt_formulas(setting: Setting) -> None:
    """The scan stays compiled, so the region after it has an input of batch * length rows."""
    net = Function(lambda layer, x: layer(x.flatten(0, 1).cumprod(1)).view(x.shape) + x, nn.Linear(8, 8))
    sizes = ((dict(enumerate(torch.export.dims("batch", "length"))),),)
    model = _compile("tensorrt", setting, (net, [randn(2, 3, 8)]), sizes)
    for x in (randn(*shape, 8) for shape in [(2, 6), (5, 2), (1, 9), (3, 3)]):
        setting.expect(setting.run(model, [x]), reference(net, [x]))


def _tensorrt_use_fp16(setting: Setting) -> float:
    net, inputs = _convolutions()
    model = _compile("tensorrt", setting, (net, inputs), None, use_fp16=True)
    return setting.at("float16").expect(setting.run(model, inputs), reference(net, inputs))


_TENSORRT = ["float32", "tf32", "float16"]
_CUBLAS = ["float32", "tf32", "float16", "bfloat16"]
_CUDNN = ["float32", "tf32", "float16"]

CHECKS: Checks = {
    "offload_cublas_dense_constant": (partial(check, "cublas", dense_constant), _CUBLAS),
    "offload_cublas_dense_parameter": (partial(check, "cublas", dense_parameter), _CUBLAS),
    "offload_cublas_epilogues": (partial(check, "cublas", _epilogues), _CUBLAS),
    "offload_cublas_relu": (
        partial(check, "cublas", _epilogues, propagate_nan=False),
        ["float32", "float16"],
    ),
    "offload_cublas_odd_sizes": (partial(check, "cublas", _odd_sizes), ["float32", "float16"]),
    "offload_cublas_batched": (partial(check, "cublas", _batched), ["float32", "bfloat16"]),
    "offload_cublas_nan": (partial(check, "cublas", _product_of_nan), ["float32"]),
    "offload_cublas_streams": (_cublas_streams, ["float32"]),
    "offload_cublas_without_pytorch": (partial(_without_pytorch, "cublas", dense_constant), ["float32"]),
    "offload_cudnn_convolutions": (partial(check, "cudnn", _convolutions), _CUDNN),
    "offload_cudnn_other_ranks": (partial(check, "cudnn", _other_ranks), ["float32", "float16"]),
    "offload_cudnn_softmaxes": (partial(check, "cudnn", _softmaxes), ["float32", "float16"]),
    "offload_cudnn_nan": (partial(check, "cudnn", _convolution_of_nan), ["float32", "float16"]),
    "offload_cudnn_streams": (_cudnn_streams, ["float32"]),
    "offload_cudnn_without_pytorch": (partial(_without_pytorch, "cudnn", _one_convolution), ["float32"]),
    "offload_tensorrt_dense_constant": (partial(check, "tensorrt", dense_constant), _TENSORRT),
    "offload_tensorrt_dense_parameter": (partial(check, "tensorrt", dense_parameter), _TENSORRT),
    "offload_tensorrt_epilogues": (partial(check, "tensorrt", _epilogues), ["float32", "float16"]),
    "offload_tensorrt_convolutions": (partial(check, "tensorrt", _convolutions), ["float32", "float16"]),
    "offload_tensorrt_use_fp16": (_tensorrt_use_fp16, ["float32"]),
    "offload_tensorrt_formulas": (_tensorrt_formulas, ["float32"]),
    "offload_tensorrt_streams": (_tensorrt_streams, ["float32"]),
}
