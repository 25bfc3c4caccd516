"""Checks of the CUDA runtime beside PyTorch's streams and graphs. Each raises if something is wrong."""

import ctypes
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn, randn

import tensorkiln as kiln

from .setting import Function, Setting, on_host, reference

# About half a second. Whatever should wait for a stream that sleeps so long, and does not, overtakes it.
_LONG_SLEEP = 1_000_000_000


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 64), nn.LayerNorm(64))


def _expect_replays(
    setting: Setting, graph: torch.cuda.CUDAGraph, net: nn.Module, x: Tensor, y: object
) -> None:
    for _ in range(3):
        x.copy_(x.flatten()[torch.randperm(x.numel(), device="cuda")].view_as(x))
        graph.replay()
        setting.expect(on_host(y), reference(net, [x]))


def record_stream(setting: Setting) -> None:
    """It goes on until dropped memory is reused, which rests on cuMemFree waiting for every stream."""
    net, x = _mlp(), randn(8, 64, device="cuda")
    model, other, side = setting.compile(net, [x.cpu()]), -x, torch.cuda.Stream()
    copy = torch.empty_like(x)
    for _ in range(300):  # From here on nothing is allocated, which might wait too.
        torch.from_dlpack(model(other))
    y = torch.from_dlpack(model(x))
    address = y.data_ptr()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(_LONG_SLEEP)
        copy.copy_(y)
    y.record_stream(side)
    del y
    addresses = {torch.from_dlpack(model(other)).data_ptr() for _ in range(600)}
    torch.cuda.synchronize()
    setting.expect(on_host(copy), reference(net, [x]))
    assert address in addresses, "the output's memory was never reused"


def dropping_does_not_wait(setting: Setting) -> None:
    x = randn(8, 64, device="cuda")
    model = setting.compile(_mlp(), [x.cpu()])
    arrays = [model(x), torch.from_dlpack(model(x)), kiln.DeviceArray.from_numpy(x.cpu().numpy())]
    del model
    torch.cuda._sleep(_LONG_SLEEP)
    arrays.clear()
    assert not torch.cuda.current_stream().query(), "dropping arrays has waited for the device"


def beside_a_capture(setting: Setting) -> None:
    """PyTorch's capture, in its strictest mode, survives all that we do on this thread and on another."""
    net, x = _mlp(), randn(8, 64, device="cuda")
    on_cpu, expected, side = x.cpu().numpy(), reference(net, [x]), torch.cuda.Stream().cuda_stream
    for is_on_thread in False, True:
        model = setting.compile(net, [x.cpu()])
        doomed = [model, model(x), torch.from_dlpack(model(x))]
        unloaded = [setting.compile(net, [x.cpu()])]
        del model

        def work(doomed: list[object] = doomed, unloaded: list[kiln.Model] = unloaded) -> list[Tensor]:
            doomed.clear()
            model = unloaded.pop()
            return [torch.from_numpy(y) for y in (model(on_cpu), model(on_cpu, stream=side).numpy())]

        graph = torch.cuda.CUDAGraph()
        with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
            y = x + 1
            outputs = pool.submit(work).result() if is_on_thread else work()
            y = y * 2
        graph.replay()
        setting.expect([*outputs, y.cpu()], [*expected, *expected, (x.cpu() + 1) * 2])


def captured(setting: Setting) -> None:
    """Replays outlast the model, and share no memory with its other runs."""
    layers = _mlp()
    net, x = Function(lambda layers, x: layers(layers(x.T.sin())) + 1, layers), randn(64, 8, device="cuda")
    model, graph = setting.compile(layers, [randn(8, 64)]), torch.cuda.CUDAGraph()
    into = torch.empty(8, 64, device="cuda")
    with torch.cuda.graph(graph):
        y = torch.from_dlpack(model(model(x.T.sin()))) + 1
        model(model(x.T.sin()), out=into)
        into += 1
    for _ in range(3):
        model(randn(8, 64, device="cuda"))
    del model
    gc.collect()
    kiln.synchronize()
    clutter = [torch.full((1 << 18,), torch.nan, device="cuda") for _ in range(64)]
    _expect_replays(setting, graph, net, x, y)
    _expect_replays(setting, graph, net, x, into)
    del clutter


def _is_allocated(address: int) -> bool:
    """The device's free memory would not tell, since other workers change that too."""
    return not ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2(None, None, ctypes.c_uint64(address))


def captured_memory_comes_back(setting: Setting) -> None:
    x = randn(1 << 14, device="cuda")
    model, graph = setting.compile(Function(lambda x: x[:, None] * x), [x.cpu()]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        address = torch.from_dlpack(model(x)).data_ptr()
    graph.replay()
    kiln.synchronize()
    assert _is_allocated(address), "the graph's output has been freed while the graph lives"
    del graph
    for _ in range(20):  # The driver lets go on a thread of its own.
        torch.cuda._sleep(_LONG_SLEEP // 20)
        kiln.synchronize()
        if not _is_allocated(address):
            return
    raise AssertionError("the gigabyte that the graph held has not been freed")


def captured_libraries(setting: Setting) -> None:
    net = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 49, 24)).eval()
    x = randn(2, 8, 9, 9, device="cuda")
    module = kiln.partition(kiln.partition(kiln.from_torch(net, (x.cpu(),)), "cudnn"), "cublas")
    model, graph = kiln.compile(module, target=setting.target), torch.cuda.CUDAGraph()
    model(x)
    with torch.cuda.graph(graph):
        y = model(x)
    _expect_replays(setting, graph, net, x, y)


def captured_torch_compile(setting: Setting) -> None:
    from tensorkiln._torch.backend import compile_graph

    net, x = _mlp().eval().cuda(), randn(8, 64, device="cuda")
    compiled, graph = torch.compile(net, backend=compile_graph, dynamic=False), torch.cuda.CUDAGraph()
    with torch.no_grad():
        compiled(x)
        with torch.cuda.graph(graph):
            y = compiled(x)
    _expect_replays(setting, graph, net, x, y)


def capture_refused(setting: Setting) -> None:
    x = randn(30, 20, device="cuda")
    model, graph = setting.compile(Function(lambda x: x[x > 1]), [x.cpu()]), torch.cuda.CUDAGraph()
    said = ""
    with torch.cuda.graph(graph):
        y = x + 1
        try:
            model(x)
        except kiln.DeviceError as error:
            said = str(error)
    assert "depends on data" in said, said
    graph.replay()
    assert torch.equal(y, x + 1)


_FAULT_IN_REPLAY = """
import torch, tensorkiln as kiln
table, x = torch.nn.Embedding(50, 64), torch.arange(50, device="cuda")
model, graph = kiln.compile(kiln.from_torch(table.eval(), (x.cpu(),)), target={!r}), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = torch.from_dlpack(model(x))
graph.replay()
print(torch.equal(y.cpu(), table.weight), flush=True)
x[7] = 50
graph.replay()
torch.cuda.synchronize()
"""


def captured_index_fault(setting: Setting) -> None:
    """In a process of its own, since a failed assertion ends the use of the device."""
    program = f"import sys; sys.path[:] = {sys.path!r}" + _FAULT_IN_REPLAY.format(setting.target)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    said = done.stdout + done.stderr
    assert done.stdout.startswith("True") and done.returncode != 0, said[-700:]
    assert "indices are in range" in said and "device-side assert" in said, said[-700:]


CHECKS = [
    record_stream,
    dropping_does_not_wait,
    beside_a_capture,
    captured,
    captured_memory_comes_back,
    captured_libraries,
    captured_torch_compile,
    capture_refused,
    captured_index_fault,
]
