"""Checks of the runtime. Each takes a setting, and raises if something is wrong."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn, randn

import tensorkiln as kiln

from .setting import Function, Setting, on_host, reference


def _layers() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 64), nn.LayerNorm(64))


def _compiled(setting: Setting) -> tuple[nn.Module, kiln.Model]:
    net = _layers()
    return net, setting.compile(net, [randn(8, 64)])


@contextlib.contextmanager
def _raises(kind: type[Exception], text: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if text not in str(error):
            raise
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def _delayed(x: Tensor) -> Tensor:
    """A copy that the current stream makes only after some milliseconds, so that a missing wait shows."""
    copy = torch.full_like(x, torch.nan)
    torch.cuda._sleep(20_000_000)
    return copy.copy_(x)


def symbolic_shapes(setting: Setting) -> None:
    net = Function(lambda layers, x: (layers(x) @ x.mT / 8).softmax(-1) @ x, _layers()).to(setting.dtype)
    batch, length = torch.export.Dim("batch"), torch.export.Dim("length")
    model = setting.compile(net, [randn(2, 9, 64, dtype=setting.dtype)], (({0: batch, 1: length},),))
    for shape in 3 * [(2, 9), (1, 1), (3, 130), (1, 64)]:
        x = randn(*shape, 64, dtype=setting.dtype)
        setting.expect(setting.run(model, [x]), reference(net, [x]))


def symbolic_images(setting: Setting) -> None:
    net = nn.Sequential(nn.Conv2d(8, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1, groups=32))
    example = randn(2, 8, 9, 11, dtype=setting.dtype)
    model = setting.compile(
        net.to(setting.dtype), [example], (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)
    )
    for batch, height, width in [(2, 5, 7), (3, 32, 17), (2, 9, 11)]:
        x = randn(batch, 8, height, width, dtype=setting.dtype)
        setting.expect(setting.run(model, [x]), reference(net, [x]))


def branches(setting: Setting) -> None:
    net = Function(lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y @ y, (x,)))
    model = setting.compile(net, [randn(20, 20)])
    for shift in (1, -1, 1, -1):
        x = randn(20, 20) + shift
        setting.expect(setting.run(model, [x]), [x.sin() if shift > 0 else x @ x])


def loops(setting: Setting) -> None:
    def iterate(count: Tensor, x: Tensor) -> object:
        return torch.while_loop(
            lambda left, y: left > 0, lambda left, y: (left - 1, y.cos() + y / 2), (count, x)
        )[1]

    x = randn(5, 40)
    model = setting.compile(Function(iterate), [torch.tensor(2), x])
    expected = x.double()
    for count in range(6):
        setting.expect(setting.run(model, [torch.tensor(count), x]), [expected])
        expected = expected.cos() + expected / 2


def sizes_from_data(setting: Setting) -> None:
    net = Function(lambda x: (x[x > 1] * 2, (x > 1).nonzero()))
    model = setting.compile(net, [randn(30, 20)])
    for x in (randn(30, 20), torch.zeros(30, 20), randn(30, 20) + 2):
        setting.expect(setting.run(model, [x]), reference(net, [x]))


def index_faults(setting: Setting) -> None:
    net = nn.Sequential(nn.Embedding(50, 64), _layers())
    good = torch.randint(50, (4, 33))
    bad = good.clone()
    bad[3, 7] = 1 << 40
    model = setting.compile(net, [good])
    for _ in range(2):
        for _ in range(3):
            setting.expect(setting.run(model, [good]), reference(net, [good]))
        with _raises(kiln.InputError, "out of range"):
            setting.run(model, [bad])


def host_arrays(setting: Setting) -> None:
    net, model = _compiled(setting)
    for x in (randn(8, 64), randn(64, 8).T, randn(8, 64)):
        setting.expect([torch.from_numpy(model(x.numpy()))], reference(net, [x]))
    with _raises(kiln.InputError, "but the model expects"):
        setting.run(model, [randn(9, 64)])


def outputs_belong_to_the_caller(setting: Setting) -> None:
    net, model = _compiled(setting)
    inputs = setting.place([randn(8, 64) for _ in range(20)])
    outputs = [model(x) for x in inputs]
    del model
    setting.expect(on_host(outputs), [reference(net, [x])[0] for x in inputs])


def threads(setting: Setting) -> None:
    net, model = _compiled(setting)

    def work(x: Tensor) -> list[Tensor]:
        with torch.cuda.stream(torch.cuda.Stream() if setting.device == "cuda" and x[0, 0] > 0 else None):
            return [setting.run(model, [x])[0] for _ in range(10)]

    inputs = [randn(8, 64) for _ in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for x, outputs in zip(inputs, pool.map(work, inputs), strict=True):
            setting.expect(outputs, 10 * reference(net, [x]))


def saving(setting: Setting) -> None:
    net, model = _compiled(setting)
    x = randn(8, 64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.so")
        model.save(path)
        for copy in (kiln.load(path, device=0), pickle.loads(pickle.dumps(model))):
            setting.expect(setting.run(copy, [x]), reference(net, [x]))
        with _raises(kiln.DeviceError, "device 999"):
            kiln.load(path, device=999)


def too_little_memory(setting: Setting) -> None:
    net = Function(lambda x: x[:, None] * x)
    model = setting.compile(net, [randn(5)], (({0: torch.export.Dim("size")},),))
    with _raises(kiln.DeviceError, "out of memory"):
        setting.run(model, [randn(1 << 20)])
    x = randn(70)
    setting.expect(setting.run(model, [x]), reference(net, [x]))


def device_tensors(setting: Setting) -> None:
    net, model = _compiled(setting)
    wide = randn(20, 130, device="cuda", requires_grad=True)
    for x in (
        wide[:8, :64],
        wide[1:17:2, 1:129:2],
        wide.flatten()[1:513].view(8, 64),
        wide[:1, :64].expand(8, 64),
    ):
        y = model(x)
        assert (y.shape, y.dtype, y.__dlpack_device__()) == ((8, 64), "float32", (2, 0))
        assert torch.from_dlpack(y).data_ptr() == torch.from_dlpack(y).data_ptr()
        expected = reference(net, [x.detach()])
        setting.expect([torch.from_numpy(y.numpy())], expected)
        setting.expect(on_host(model(y)), reference(net, expected))


def streams(setting: Setting) -> None:
    net, model = _compiled(setting)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(4):
        x = randn(8, 64, device="cuda")
        expected = reference(net, [x])
        torch.cuda.synchronize()
        with torch.cuda.stream(first):
            y = model(_delayed(x))
            z = model(_delayed(x), stream=second)
        with torch.cuda.stream(second):
            setting.expect(on_host([y, z]), 2 * expected)
            copy = _delayed(torch.from_dlpack(y))
        del y
        with torch.cuda.stream(first):
            for _ in range(3):
                model(-x)
        torch.cuda.synchronize()
        setting.expect(on_host(copy), expected)


def past_two_billion_elements(setting: Setting) -> None:
    size = (1 << 31) + 5
    model = setting.compile(
        Function(lambda x: x + 1), [torch.zeros(7, dtype=torch.uint8)], (({0: torch.export.Dim("size")},),)
    )
    x = torch.zeros(size, dtype=torch.uint8, device="cuda")
    x[-1] = 41
    y = torch.from_dlpack(model(x))
    assert (y[:-1].min().item(), y[:-1].max().item(), y[-1].item()) == (1, 1, 42)


def torch_compile(setting: Setting) -> None:
    from tensorkiln._torch.backend import compile_graph

    net = _layers().eval().cuda()
    compiled = torch.compile(net, backend=compile_graph)
    for rows in (8, 8, 5, 11):
        x = randn(rows, 64, device="cuda")
        y = compiled(x)
        assert y.is_cuda
        setting.expect(on_host(y), reference(net, [x]))


AT_EVERY_PRECISION = [symbolic_shapes, symbolic_images]
ON_ANY_GPU = [
    branches,
    loops,
    sizes_from_data,
    index_faults,
    host_arrays,
    outputs_belong_to_the_caller,
    threads,
    saving,
    too_little_memory,
]
ON_CUDA = [device_tensors, streams, past_two_billion_elements, torch_compile]
