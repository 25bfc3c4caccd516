"""GPU models through Python and the command. OpenCL is real; CUDA is the mock of tests/cpp/mock_cuda."""

import inspect
import json
import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.commands import MOCK_CUDA, run_kiln
from helpers.paths import BUILD, TESTS
from helpers.tiny_models import assert_matches, dense_input, dense_reference


def command(*arguments, status=0, **environment):
    result = run_kiln(*arguments, status=status, env=os.environ | environment)
    return result.stdout if status == 0 else result.stderr


def with_mock(function, *arguments, **variables):
    """Calls the function in a process whose CUDA driver is the mock."""
    imports = "import numpy as np, pytest, tensorkiln as kiln\n"
    call = f"{function.__name__}(*{list(map(str, arguments))})"
    program = imports + textwrap.dedent(inspect.getsource(function)) + call
    environment = os.environ | MOCK_CUDA | variables | {"PYTHONPATH": f"{BUILD / 'python'}:{TESTS}"}
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=environment, timeout=120
    )
    assert result.returncode == 0, result.stderr


def saved(model, target, folder):
    try:
        kiln.compile(model, target=target).save(folder / "model.so")
    except kiln.DeviceError as error:
        if "needs NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")
    return folder / "model.so"


@pytest.fixture(scope="module")
def opencl(tmp_path_factory):
    return saved(tiny_models.dense(), "opencl", tmp_path_factory.mktemp("opencl"))


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return saved(tiny_models.dense(), "cuda:sm_90", tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="module")
def cuda_copy(tmp_path_factory):
    """Its kernels only copy, which the mock can do."""
    builder = kiln.Builder()
    a, b = builder.input("a", "float32", ("n", 3)), builder.input("b", "int64", (3,))
    return saved(builder.finish({"first": a, "second": b}), "cuda:sm_90", tmp_path_factory.mktemp("copy"))


def test_opencl_takes_and_gives_arrays(opencl):
    model = pickle.loads(pickle.dumps(kiln.load(opencl, device=0)))
    x = dense_input(5)
    assert_matches(model(np.asfortranarray(x)), dense_reference(x))
    with pytest.raises(kiln.InputError, match="only a model compiled for CUDA"):
        model(x, stream=0)


def test_a_device_that_is_not_there(opencl):
    with pytest.raises(kiln.DeviceError, match="no OpenCL device 99"):
        kiln.load(opencl, device=99)
    with pytest.raises(kiln.InputError, match="device must be an integer"):
        kiln.load(opencl, device="cuda:0")
    with pytest.raises(kiln.InputError, match="is for the CPU"):
        kiln.compile(tiny_models.dense(), device=1)(dense_input())
    assert "no OpenCL device 99" in command("run", opencl, "--device", "99", status=1)
    assert "there is no OpenCL device\n" in command(
        "run", opencl, status=1, OCL_ICD_VENDORS=str(opencl.parent)
    )


def test_a_cuda_model_is_described_without_a_device(cuda):
    report = json.loads(command("inspect", cuda, "--json"))
    assert (report["target"]["device"], report["target"]["compute_capability"]) == ("cuda", 90)
    assert all(kernel["threads"] > 0 and kernel["registers"] > 0 for kernel in report["kernels"])
    assert "spill_bytes" in command("inspect", cuda)
    assert "this model is for CUDA, and " in command("run", cuda, status=1, CUDA_VISIBLE_DEVICES="")
    assert "there is no CUDA device" in command("run", cuda, status=1, CUDA_VISIBLE_DEVICES="", **MOCK_CUDA)


def test_the_command_verifies_and_profiles(opencl, cuda, tmp_path):
    onnx.save(tiny_models.dense(), tmp_path / "model.onnx")
    assert "matches" in command("verify", opencl, tmp_path / "model.onnx")
    report = json.loads(command("bench", opencl, "--runs", "2", "--profile", "--json"))
    assert report["device"]
    assert report["launches"][0]["flops"] > 0
    assert "tensor cores" in command("bench", cuda, "--runs", "2", "--profile", "--device", "1", **MOCK_CUDA)


def test_device_arrays(cuda_copy):
    def check(path):
        class Foreign:
            def __init__(self, array):
                self.array, self.streams = array, []
                self.__dlpack_device__ = array.__dlpack_device__

            def __dlpack__(self, *, stream):
                self.streams.append(stream)
                return self.array.__dlpack__(stream=stream)

        class Stream:
            cuda_stream = 77

        model = kiln.load(path, device=1)
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        assert np.array_equal(model(x, [4, 5, 6])[0], x)

        a, b = model.run({"b": [4, 5, 6], "a": x}, stream=Stream())
        assert (a.shape, a.dtype, b.shape, a.__dlpack_device__()) == ((2, 3), np.float32, (3,), (2, 1))
        assert repr(a) == "<tensorkiln.DeviceArray float32[2, 3] on cuda:1>"
        foreign = Foreign(a)
        for first, second in (model(a, b), model(foreign, [4, 5, 6]), model(foreign, b, stream=88)):
            assert isinstance(first, kiln.DeviceArray)
            assert np.array_equal(first.numpy(), x)
            assert second.numpy().tolist() == [4, 5, 6]
        assert foreign.streams == [1, 88]

        out = [kiln.DeviceArray.from_numpy(np.zeros_like(x), device=1), np.zeros(6, np.int64)[::2]]
        assert all(got is given for got, given in zip(model(x, [4, 5, 6], out=out), out, strict=True))
        assert np.array_equal(out[0].numpy(), x) and out[1].tolist() == [4, 5, 6]
        assert model(a, b, out={"first": a})[1].numpy().tolist() == [4, 5, 6]
        assert np.array_equal(a.numpy(), x)

        for wrong, message in [
            (lambda: model(a, b, out=[b, None]), 'the tensor for output "first" is i64'),
            (lambda: kiln.load(path)(x, [4, 5, 6], out=out), 'output "first" is on CUDA device 1'),
            (lambda: model.run({"a": a}), 'input "b" is missing'),
            (lambda: model(b, a), "but the model expects"),
            (lambda: model(a, b, stream="main"), "stream must be"),
            (lambda: kiln.load(path)(a, b), "is on CUDA device 1, and the model on device 0"),
        ]:
            with pytest.raises(kiln.InputError, match=message):
                wrong()
        with pytest.raises(BufferError):
            a.__dlpack__(dl_device=(1, 0))
        assert np.array_equal(kiln.load(path)(x, [4, 5, 6], stream=0)[0].numpy(), x)

    with_mock(check, cuda_copy, MOCK_CUDA_COPIES="24")


def test_only_what_a_stranger_has_seen_is_not_reused_at_once(cuda_copy):
    def check(path):
        from helpers.mock_driver import address_of

        model = kiln.load(path)
        inputs = [kiln.DeviceArray.from_numpy(x) for x in (np.ones((2, 3), np.float32), np.ones(3, np.int64))]

        def is_reused(use):
            arrays = model(*inputs, stream=77)
            address = address_of(arrays[0])
            use(arrays)
            del arrays
            later = [model(*inputs, stream=77) for _ in range(3)]
            return address in [address_of(array) for arrays in later for array in arrays]

        assert is_reused(lambda arrays: model(*arrays))
        assert not is_reused(lambda arrays: model(*arrays, stream=88))
        assert not is_reused(lambda arrays: arrays[0].__dlpack__(stream=77))
        assert not is_reused(lambda arrays: arrays[0].__dlpack__(stream=-1))

    with_mock(check, cuda_copy, MOCK_CUDA_COPIES="24")


def test_an_array_in_out_is_waited_for_where_it_was_written(cuda_copy):
    def check(path):
        model = kiln.load(path)
        ones, twos = (kiln.DeviceArray.from_numpy(np.full((2, 3), value, np.float32)) for value in (1, 2))
        a, b = model(ones, [4, 5, 6], stream=77)
        model(twos, b, out={"first": a}, stream=88)
        assert model(a, b, stream=77)[0].numpy().min() == 2

    with_mock(check, cuda_copy, MOCK_CUDA_COPIES="24")


def test_pytorchs_graph_gets_a_run_on_device_arrays(cuda_copy):
    def check(path):
        import sys
        from types import SimpleNamespace

        from helpers.mock_driver import Graph

        cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda device: stream)
        cuda.is_current_stream_capturing = lambda: stream == Graph.STREAM
        sys.modules["torch"] = SimpleNamespace(Tensor=type(None), cuda=cuda)
        model, stream = kiln.load(path), 77
        ones, twos = (kiln.DeviceArray.from_numpy(np.full((2, 3), value, np.float32)) for value in (1, 2))
        a, b = model(ones, [4, 5, 6], stream=stream)
        with Graph() as graph:
            stream = Graph.STREAM
            y, _ = model(a, b)
            with pytest.raises(kiln.DeviceError, match=r'captured .* input "b" is on the host'):
                model(a, [4, 5, 6])
        stream = 77
        model(twos, b, out={"first": a}, stream=stream)
        graph.replay(stream)
        z, _ = model(y, b)
        assert (z.numpy().min(), z._stream) == (2, stream)

    with_mock(check, cuda_copy, MOCK_CUDA_COPIES="24")
