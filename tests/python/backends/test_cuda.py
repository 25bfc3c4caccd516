"""Back ends for CUDA, on stand-ins for the driver and the libraries. benchmarks/gpu tries the real ones.

The driver's stand-in takes every compiled kernel for a copy, so these models are all regions.
"""

import ctypes
import struct

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import as_list, build, interpret, noise
from helpers.gpu_check import need_nvrtc
from helpers.mock_driver import Graph
from helpers.offloading import PACKAGE, python
from helpers.onnx_models import assert_matches
from tensorkiln import ops

MOCKS = (PACKAGE / "kiln").resolve().parent / "mock_cuda"
W, BIAS = noise(8, 8), noise(8)


@kiln.register_backend
class Negation(kiln.Backend):
    name = "negation"
    memory = "cuda"

    def claims(self, node):
        return node.operator == "neg"

    def compile(self, region):
        return b"", []

    def load(self, payload, constants, device):
        def run(call):
            x, y = (
                np.ctypeslib.as_array(ctypes.cast(each.address, ctypes.POINTER(ctypes.c_float)), each.shape)
                for each in (call.inputs[0], call.output(0))
            )
            assert ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(call.stream)) == 0
            np.negative(x, out=y)

        return run


def conv(x, *shape, bias=True, **window):
    return ops.conv(x, noise(*shape), noise(shape[0]) if bias else None, **window)


CASES = [
    ("cublas", lambda x: ops.gelu_tanh((x @ W.T + BIAS) @ noise(8, 5) + BIAS[:5]), [(3, 6, 8)]),
    ("cublas", lambda x: x @ noise(8, 6) + BIAS[:6], [(3, 8)]),
    ("cublas", lambda a, b: a @ b, [(2, 3, 6, 4), (2, 3, 4, 5)]),
    ("cublas", lambda a, b: a @ b + BIAS[:5], [(2, 1, 6, 4), (3, 4, 5)]),
    ("cublas", lambda a, b: a @ b, [(4,), (3, 4, 5)]),
    ("cublas", lambda a, b: a @ b, [(2, 0), (0, 3)]),
    ("cudnn", lambda x: ops.relu(conv(x, 6, 2, 3, 2, strides=(2, 1), padding=1, groups=2)), [(2, 4, 7, 6)]),
    ("cudnn", lambda x: conv(x, 3, 4, 3, bias=False, dilations=2) + noise(3, 1), [(2, 4, 9)]),
    ("cudnn", lambda x: ops.softmax(conv(x, 3, 2, 2, 2, 2), 1), [(1, 2, 3, 4, 5)]),
    ("cudnn", lambda x: ops.log_softmax(x, (1, 2)), [(2, 3, 4)]),
    ("negation", lambda x: -x, [(3, 4)]),
]


def run_cases():
    for backend, function, shapes in CASES:
        arrays = [noise(*shape, seed=i) for i, shape in enumerate(shapes)]
        module = build(lambda _, *inputs, function=function: function(*inputs), *arrays)
        model = kiln.compile(kiln.partition(module, backend), target="cuda:sm_90")
        for sign in 1, -1, 1:
            signed = [sign * arrays[0], *arrays[1:]]
            assert_matches(as_list(model(*signed)), interpret(module, *signed), f"{backend} on {shapes}")
        inputs = [kiln.DeviceArray.from_numpy(array) for array in arrays]
        with Graph() as graph:
            if backend == "negation":
                with pytest.raises(kiln.DeviceError, match=r'captured .* back end "negation"'):
                    model(*inputs, stream=Graph.STREAM)
                continue
            y = model(*inputs, stream=Graph.STREAM)
        del model
        graph.replay(77)
        assert_matches([y.numpy()], interpret(module, *arrays), f"{backend} on {shapes}, replayed")


def with_mocks(*arguments, library, status=0, **others):
    need_nvrtc()
    if b"cudnnCreate" not in (MOCKS / "libmock_libraries.so").read_bytes():
        pytest.skip("this build has no headers of cuBLAS and cuDNN")
    variables = {"LD_LIBRARY_PATH": MOCKS, "KILN_CUBLAS_LIBRARY": library, "KILN_CUDNN_LIBRARY": library}
    return python(*arguments, status=status, MOCK_CUDA_COPIES="all", **variables | others)


def test_regions_match_the_evaluator():
    with_mocks("-c", f"import {__name__} as tests; tests.run_cases()", library=MOCKS / "libmock_libraries.so")


@pytest.mark.parametrize(
    ("backend", "function", "steps"),
    [
        ("blas", lambda x: x @ W, [2, 0, -1, 0, 0]),
        ("cublas", lambda x: ops.gelu_tanh(x @ W + BIAS), [3, 0, -1, -2, 2, 2, 0, 0]),
        (
            "cudnn",
            lambda x: ops.softmax(ops.relu(conv(x, 3, 4, 3, strides=2)), 1),
            [3, 0, -1, -2, 6, 0, 1, 1, 0, 2, 1, -1, 1, 1, 3, 1, 1, 2, 0],
        ),
    ],
)
def test_payloads_stay_as_in_stored_artifacts(tmp_path, backend, function, steps):
    need_nvrtc()
    module = kiln.partition(build(lambda _, x: function(x), noise(2, 4, 8)), backend)
    kiln.compile(module, target="cuda:sm_90").save(tmp_path / "model.so")
    assert struct.pack(f"<I{len(steps)}q", 8 * len(steps), *steps) in (tmp_path / "model.so").read_bytes()


def test_cublas_is_that_of_the_drivers_cuda(tmp_path):
    (tmp_path / "libcublasLt.so.12").symlink_to(MOCKS / "libmock_libraries.so")
    program = f"import {__name__} as tests; del tests.CASES[1:]; tests.run_cases()"
    old_driver = {"MOCK_CUDA_VERSION": "12080", "MOCK_CUDA_TAKES_ANY_NVRTC": "1"}
    with_mocks("-c", program, library="", LD_LIBRARY_PATH=f"{MOCKS}:{tmp_path}", **old_driver)


def test_the_libraries_of_pytorchs_packages_are_found(tmp_path):
    """Any that the system has would fail, since they cannot work with the mock driver."""
    for folder, name in ("cu13", "libcublasLt.so"), ("cudnn", "libcudnn.so"):
        (tmp_path / "nvidia" / folder / "lib").mkdir(parents=True)
        for version in range(8, 15):
            (tmp_path / "nvidia" / folder / "lib" / f"{name}.{version}").symlink_to(
                MOCKS / "libmock_libraries.so"
            )
    program = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as tests; tests.run_cases()"
    with_mocks("-c", program, tmp_path, library="")


def test_a_missing_library_is_an_error(tmp_path):
    said = with_mocks(
        "-c", f"import {__name__} as tests; tests.run_cases()", library=tmp_path / "absent.so", status=1
    )
    assert (
        'DeviceError: back end "cublas" cannot load region "cublas_0": cuBLASLt cannot be opened'
        in said.stderr
    )
