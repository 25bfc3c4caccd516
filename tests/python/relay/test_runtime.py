"""Building, saving, loading, running and timing, as Relay scripts do."""

import json
import struct
import tarfile

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.paths import BUILD
from relay.scripts import assert_same, module_of, normal, python, relay, tvm

X, W = normal(2, 3), normal(4, 3)
GraphModule = tvm.contrib.graph_executor.GraphModule


def dense():
    x, w = relay.var("x", shape=X.shape), relay.var("w", shape=W.shape)
    return tvm.IRModule.from_expr(relay.Tuple([relay.nn.dense(x, w), -x]))


@pytest.fixture(scope="module")
def lib():
    return relay.build(dense(), "llvm", params={"w": W, "unused": W})


@pytest.fixture
def module(lib):
    return GraphModule(lib["default"](tvm.cpu()))


def check(module):
    module.run(x=X)
    assert_same([module.get_output(i) for i in range(module.get_num_outputs())], [X @ W.T, -X])


def test_inputs_are_copied_and_cast(module):
    wide = X.astype("float64")
    module.set_input(0, wide, w=W)
    wide[:] = 0
    module.run()
    assert_same(module.get_output(1), -X)
    module.set_input("x", tvm.nd.array((2 * X).view("int32").ravel()))
    assert_same(module.get_input("x"), 2 * X)
    assert module.get_input_info() == ({"x": (2, 3)}, {"x": "float32"})


def test_wrong_inputs(module):
    with pytest.raises(ValueError, match="shape do not match"):
        module.set_input("x", X.T)
    with pytest.raises(tvm.TVMError, match="48 bytes to one of 24"):
        module.set_input("x", tvm.nd.array(X.astype("float64")))
    with pytest.raises(RuntimeError, match="Could not find 'w'"):
        module.set_input("w", W)
    with pytest.raises(tvm.TVMError, match="no output 2"):
        module.get_output(2)


def test_the_next_run_overwrites_an_output(module):
    assert module.run(x=X) is None
    alias, kept, copy = (
        module.get_output(1),
        module.get_output(1, tvm.nd.empty(X.shape)),
        module.get_output(1).numpy(),
    )
    module["set_input"]("x", tvm.nd.array(2 * X))
    module["run"]()
    assert_same([alias, kept, tvm.nd.array(copy)], [-2 * X, -X, -X])


@pytest.mark.parametrize("name", ["net.so", "net.tar"])
def test_export_and_load(lib, name, monkeypatch):
    folder = tvm.contrib.utils.tempdir()
    lib.export_library(folder.relpath(name))
    assert folder.listdir() == [name]
    loaded = tvm.runtime.load_module(folder.relpath(name))
    folder.remove()
    check(tvm.contrib.graph_runtime.GraphModule(loaded["default"](tvm.cpu())))
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    check(GraphModule(loaded["default"](tvm.cpu())))


def test_an_export_is_an_artifact_that_loads_without_the_compiler(lib, tmp_path):
    lib.export_library(tmp_path / "net.so")
    assert kiln.load(tmp_path / "net.so").target == "cpu"
    program = """if True:
        import sys, tensorkiln.compat
        tensorkiln.compat.install()
        import tvm
        from tvm.contrib import graph_executor
        graph_executor.GraphModule(tvm.runtime.load_module(sys.argv[1])["default"](tvm.cpu())).run()
        print("tensorkiln._compiler" in sys.modules)"""
    assert python("-c", program, tmp_path / "net.so") == "False\n"


def test_bad_files_and_devices(lib, tmp_path):
    (tmp_path / "junk.tar").write_text("junk")
    (tmp_path / "junk.so").write_text("junk")
    tarfile.open(tmp_path / "empty.tar", "w").close()
    for name in "junk.tar", "junk.so", "empty.tar":
        with pytest.raises(tvm.TVMError, match=name):
            tvm.runtime.load_module(tmp_path / name)
    with pytest.raises(tvm.TVMError, match="cannot write"):
        lib.export_library(tmp_path / "missing" / "net.tar")
    with pytest.raises(tvm.TVMError, match="built for cpu"):
        lib["default"](tvm.cuda())
    with pytest.raises(AttributeError, match="no function 'other'"):
        lib["other"]


def test_the_old_triple():
    graph, lib, params = relay.build(dense(), "llvm")
    assert [node["name"] for node in json.loads(graph)["nodes"] if node["op"] == "null"] == ["x", "w"]
    module = tvm.contrib.graph_runtime.create(graph, lib, ctx=tvm.cpu())
    module.load_params(relay.save_param_dict({**params, "w": W, "unused": X}))
    check(module)


def test_parameters_have_tvms_format():
    head = struct.pack("<QQQQ1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"w", 1)
    array = struct.pack("<QQiiiBBHqqhh", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 2, 4, 5, -6)
    assert tvm.runtime.save_param_dict({"w": np.int16([5, -6])}) == head + array
    params = {"é": X, "flag": np.array(True), "none": np.zeros((0, 2), "uint8")}
    data = tvm.runtime.save_param_dict(params)
    loaded = tvm.runtime.load_param_dict(data)
    assert_same([loaded[name] for name in params], list(params.values()))
    for size in range(len(data)):
        with pytest.raises(tvm.TVMError, match="invalid parameters"):
            tvm.runtime.load_param_dict(data[:size])


def test_timing(module):
    for end_to_end in False, True:
        result = module.benchmark(tvm.cpu(), repeat=3, number=2, end_to_end=end_to_end, x=X)
        assert len(result.results) == 3 and result.min <= result.median <= result.max
    assert f"{result.mean * 1000:.4f}" in str(result)
    assert len(module.module.time_evaluator("run", tvm.cpu(), repeat=2, min_repeat_ms=1)().results) == 2
    assert_same(module.get_output(1), -X)


@pytest.mark.parametrize("kind", ["debug", "graph", "vm", "aot"])
def test_executors(kind):
    run = relay.build_module.create_executor(
        kind, dense(), tvm.cpu(0), ["llvm"], {"w": tvm.nd.array(W)}
    ).evaluate()
    first, second = run(tvm.nd.array(X)), run(x=2 * X, w=W)
    assert_same([first, second[1]], [[X @ W.T, -X], -2 * X])
    with pytest.raises(tvm.TVMError, match=r"takes \['x'\]"):
        run(X, W)
    assert_same(relay.create_executor(kind).evaluate(relay.const(2) + relay.const(3)), np.int32(5))


def test_the_vm_saves_and_loads(tmp_path):
    x = relay.var("x", shape=(relay.Any(),))
    mod = tvm.IRModule.from_expr(relay.Tuple([relay.Tuple([-x]), relay.sum(x)]))
    code, lib = relay.vm.compile(mod, target="llvm").save()
    lib.export_library(tmp_path / "lib.so")
    loaded = tvm.runtime.load_module(tmp_path / "lib.so")
    vm = tvm.runtime.vm.VirtualMachine(tvm.runtime.vm.Executable.load_exec(code, loaded), tvm.cpu())
    assert_same(vm.run(X[0]), [[-X[0]], X[0].sum()])
    vm.set_input("main", x=W.ravel())
    assert_same(vm.invoke("main")[1], W.sum())
    assert len(vm.benchmark(tvm.cpu(), X[0], repeat=2).results) == 2
    with pytest.raises(tvm.TVMError, match=r"f32|float32"):
        vm.run(np.ones(3))
    with pytest.raises(tvm.TVMError, match="not bytecode"):
        tvm.runtime.vm.Executable.load_exec(b"junk", loaded)


@pytest.mark.parametrize(
    ("target", "native"),
    [
        ("llvm -mcpu=native", "cpu"),
        ("llvm -mcpu=skylake-avx512 -num-cores 4", "cpu:skylake-avx512"),
        ({"kind": "llvm", "mattr": ["+avx2"]}, "cpu:x86-64-v3"),
        ("llvm -device=arm_cpu -mtriple=aarch64-linux-gnu -mattr=+neon", "cpu:aarch64"),
        ("opencl", "opencl"),
    ],
)
def test_targets(target, native):
    with tvm.target.Target(target, host="llvm"):
        assert relay.build(module_of(relay.negative, X)).model.target == native


def test_target_options():
    target = tvm.target.cuda(arch="sm_80", options="-libs=cudnn,cublas")
    again = tvm.target.Target(str(target))
    assert (again.kind.name, again.arch, again.libs) == ("cuda", "sm_80", ["cudnn", "cublas"])
    assert tvm.device(str(target), 1) == tvm.device(target, 1) == tvm.cuda(1)
    with pytest.warns(UserWarning, match="tvm.cuda"):
        assert str(tvm.gpu()) == "cuda(0)"
    with pytest.raises(ValueError, match="not defined"):
        tvm.target.Target("abacus")
    for unsupported in "vulkan", "llvm -mtriple=riscv64-linux-gnu", "cuda -libs=thrust":
        with pytest.raises(NotImplementedError, match="TensorKiln"):
            relay.build(dense(), unsupported)


def test_arrays_on_a_cuda_device():
    program = """if True:
        import numpy as np, tensorkiln.compat
        tensorkiln.compat.install()
        import tvm
        assert tvm.cuda().exist and not tvm.cuda(9).exist
        first = tvm.nd.array(np.arange(6).reshape(2, 3).T, tvm.cuda())
        second = first.copyto(tvm.nd.empty((3, 2), "int64", tvm.cuda()))
        first.copyfrom(np.ones((3, 2)))
        tvm.cuda().sync()
        print(first.numpy().sum(), second.copyto(tvm.cpu()).numpy().tolist(), second.__dlpack_device__())"""
    assert (
        python("-c", program, LD_LIBRARY_PATH=str(BUILD / "mock_cuda"))
        == "6 [[0, 3], [1, 4], [2, 5]] (2, 0)\n"
    )
