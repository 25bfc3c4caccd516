"""What scripts/wheels makes: on each Python, on the oldest system, and beside other libraries."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import library_calls, tiny_models
from helpers.emulation import on_x86_64
from helpers.tiny_models import assert_matches, dense_input, dense_reference
from manual.environments import Environment

pytestmark = [pytest.mark.install, on_x86_64]

PLATFORM = "manylinux_2_28_x86_64"
TYPED = """
import numpy as np
import tensorkiln as kiln

b = kiln.Builder()
module = b.finish(kiln.ops.relu(b.input("x", "float32", ["n"])))
model = kiln.compile(kiln.passes.fold_constant(module), opt_level=2)
name: str = model.inputs[0].name
model.run({name: np.ones(2)})
"""
# Each error is thrown in one of our libraries and caught in another.
WORK = """
import numpy as np, pytest, tensorkiln as kiln
model = kiln.compile("model.onnx")
np.save("y.npy", model(np.load("x.npy")))
with pytest.raises(kiln.InputError):
    model(np.zeros((2, 5), np.float32))
with pytest.raises(kiln.ArtifactError, match="not a TensorKiln artifact"):
    kiln.load("model.onnx")
with pytest.raises(kiln.ModelError):
    kiln.parse("no module")
assert "matmul" in str(kiln.parse(str(kiln.from_onnx("model.onnx"))))
"""
LIBRARY_CALLS = """
import numpy as np, tensorkiln as kiln
models = [kiln.load("calls.so"), kiln.load("calls.so", level="baseline")]
if hasattr(kiln, "Builder"):
    models.append(kiln.compile(kiln.parse(open("calls.kiln").read())))
np.save("rows.npy", [model(np.load("argument.npy")) for model in models])
print(open("/proc/self/maps").read())
"""
PEERS = """
import numpy as np, onnxruntime, pytest, torch
session = onnxruntime.InferenceSession("model.onnx")
np.save("peer.npy", session.run(None, {"x": np.load("x.npy")})[0])
with pytest.raises(Exception, match="INVALID_ARGUMENT"):
    session.run(None, {"x": np.zeros((2, 5), np.float32)})
with pytest.raises(RuntimeError, match=r"cannot be multiplied \\(2x3 and 4x5\\)"):
    torch.ones(2, 3) @ torch.ones(4, 5)
"""
TORCH = """
assert "installed" in kiln.__file__
x = torch.randn(5, 7)
torch.testing.assert_close(torch.compile(lambda x: x.softmax(1), backend="tensorkiln")(x), x.softmax(1))
"""


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def made(tmp_path_factory, clone):
    """The environment in which the manual's sample has made the wheels, and installed one."""
    environment = Environment(tmp_path_factory.mktemp("made"), clone)
    environment.follow("wheels")
    return environment


@pytest.fixture(scope="module")
def dist(made):
    return made.clone / "dist"


def install_from_conda(clone, folder, *packages):
    python = clone / "build-manylinux" / "venv" / "bin" / "python"
    run(python, clone / "packaging" / "manylinux" / "environment.py", folder, *packages)
    return folder


def install_wheel(python, dist, name, folder):
    run(python, "-m", "pip", "install", "--no-deps", "--no-index", "-f", dist, "--target", folder, name)
    return folder


@pytest.fixture(scope="module")
def run_on_old_system(made, tmp_path_factory):
    """Runs a program with the loader and libraries of glibc 2.28 and GCC 8, which are RHEL 8's versions."""
    packages = "sysroot_linux-64=2.28", "libgcc-ng=8.5", "libstdcxx-ng=8.5", "zlib=1.2.11"
    old = install_from_conda(made.clone, tmp_path_factory.mktemp("old"), *packages)
    glibc = old / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    loader = glibc / "ld-2.28.so", "--inhibit-cache", "--library-path", f"{glibc}:{old}/lib"
    # A Python of conda's would take the newer ones beside it.
    preloaded = f"{old}/lib/libgcc_s.so.1:{old}/lib/libstdc++.so.6"

    def run_there(*command, cwd, **variables):
        return run(*loader, *command, cwd=cwd, env={"LD_PRELOAD": preloaded, **variables})

    return run_there


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.onnx").write_bytes(tiny_models.dense().SerializeToString())
    np.save(tmp_path / "x.npy", dense_input())
    return tmp_path


def test_what_is_made(dist):
    tags = "cp310-cp310", "cp311-cp311", "cp312-abi3"
    wheels = {
        f"{name}-{kiln.__version__}-{tag}-{PLATFORM}.whl"
        for name in ("tensorkiln", "tensorkiln_runtime")
        for tag in tags
    }
    assert set(os.listdir(dist)) == {*wheels, f"tensorkiln-c-{kiln.__version__}-{PLATFORM}.tar.gz"}


def test_contents(dist, tmp_path):
    full, runtime = map(zipfile.ZipFile, sorted(dist.glob("*abi3*.whl")))
    assert os.path.getsize(runtime.filename) < 2_500_000
    assert {"tensorkiln/py.typed", "tensorkiln/_runtime.pyi", "tensorkiln/_compiler.pyi"} <= set(
        full.namelist()
    )
    assert set(full.namelist()).isdisjoint(runtime.namelist())

    in_both = {"LICENSE", "dlpack", "flatbuffers", "fmt", "libstdcxx", "nanobind", "xxhash"}
    in_compiler = {"cli11", "lld", "llvmdev", "nlohmann_json", "protozero", "zstd-static"}
    for wheel, licences in (full, in_both | in_compiler), (runtime, in_both):
        assert set(re.findall(r"dist-info/licenses/([^/\n]+)", "\n".join(wheel.namelist()))) == licences
        for name in filter(re.compile(r"\.so\b").search, wheel.namelist()):
            library = wheel.extract(name, tmp_path)
            dynamic = run("readelf", "--dynamic", library)
            assert re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", dynamic) == ["$ORIGIN"]
            assert "libstdc++" not in dynamic
            # The loader would join a unique symbol with that of another C++ library.
            assert not re.search(r" u std::.*::id\b", run("nm", "--dynamic", "--demangle", library))


def check_types(environment):
    def mypy(script):
        (environment.folder / "user.py").write_text(script)
        python = environment.bin / "python"
        return environment.attempt(
            sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "user.py"
        )

    assert mypy(TYPED).stdout.startswith("Success")
    assert (
        'Argument "threads" to "load" has incompatible type'
        in mypy(TYPED + "kiln.load('m', threads='2')").stdout
    )


def test_either_or_both_can_be_installed(made, dist):
    made.check_main_job()
    check_types(made)

    made.run("pip", "install", "--no-index", "--find-links", dist, "tensorkiln-runtime")
    made.check_main_job()
    made.run("pip", "uninstall", "--yes", "tensorkiln")
    made.check_only_runs()
    made.run("pip", "install", "--no-index", "--find-links", dist, "tensorkiln")
    made.run("pip", "uninstall", "--yes", "tensorkiln-runtime")
    made.check_main_job()


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_each_python_on_an_old_system(version, clone, dist, folder, run_on_old_system):
    python = install_from_conda(clone, folder / "python", f"python={version}", "pip") / "bin" / "python"
    run(python, "-m", "pip", "install", "--only-binary", ":all:", "numpy", "pytest")
    kiln.compile(library_calls.module(), target="cpu:any").save(folder / "calls.so")
    (folder / "calls.kiln").write_text(str(library_calls.module()))
    np.save(folder / "argument.npy", library_calls.argument())

    for name, models in ("tensorkiln-runtime", 2), ("tensorkiln", 3):
        where = {"cwd": folder, "PYTHONPATH": install_wheel(python, dist, name, folder / "installed" / name)}
        mapped = run_on_old_system(python, "-c", LIBRARY_CALLS, **where)
        assert "libc-2.28.so" in mapped and not re.search(r" /(usr/)?lib\S*\.so", mapped)
        results = np.load(folder / "rows.npy")
        assert len(results) == models
        for rows in results:
            library_calls.check(rows)

    run_on_old_system(python, "-c", WORK, **where)
    assert_matches(np.load(folder / "y.npy"), dense_reference(dense_input()))
    run_on_old_system(python, "-m", "tensorkiln", "compile", "model.onnx", "-o", "model.so", **where)
    run_on_old_system(python, "-m", "tensorkiln", "verify", "model.so", "model.onnx", **where)


@pytest.mark.parametrize("parts", [(WORK, PEERS, WORK), (PEERS, WORK, PEERS)], ids=["before", "after"])
def test_beside_pytorch_and_onnx_runtime(parts, dist, folder):
    installed = install_wheel(sys.executable, dist, "tensorkiln", folder / "installed")
    variables = {**os.environ, "PYTHONPATH": installed, "KILN_CACHE_DIR": folder / "cache"}
    run(sys.executable, "-c", "".join([*parts, TORCH]), cwd=folder, env=variables)
    assert_matches(np.load(folder / "y.npy"), np.load(folder / "peer.npy"))


def test_c_library(clone, dist, tmp_path, run_on_old_system):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        archive.extractall(tmp_path)
    (prefix,) = tmp_path.iterdir()
    assert (prefix / "share/doc/TensorKiln/licenses/libstdcxx/RUNTIME.LIBRARY.EXCEPTION").is_file()
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libkiln_runtime.so")
    assert {name[:5] for name in exported.split()} == {"kiln_"}
    model = tmp_path / "model.so"
    kiln.compile(tiny_models.dense()).save(model)

    toolchain = clone / "build-manylinux" / "toolchain"
    compiler = toolchain / "bin" / "x86_64-conda-linux-gnu-gcc"
    options = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lkiln_runtime"
    zlib = f"-Wl,-rpath-link,{toolchain}/lib"
    run(compiler, clone / "examples" / "classify.c", "-o", tmp_path / "classify", *options, zlib)
    printed = run_on_old_system(tmp_path / "classify", model, cwd=tmp_path)
    index, value = re.fullmatch(r"y\[(\d+)\] = (.*)\n", printed).groups()
    expected = dense_reference(np.arange(4) / 256)
    assert (int(index), float(value)) == (expected.argmax(), pytest.approx(expected.max(), rel=1e-4))

    # A C++ program of this system's, which has its own C++ library.
    build = tmp_path / "examples"
    run("cmake", "-S", clone / "examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build, "--target", "serve")
    assert len(run(build / "serve", model).splitlines()) == 4
    refusal = subprocess.run([build / "serve", __file__], capture_output=True, text=True)
    assert refusal.returncode == 1 and "not a TensorKiln artifact" in refusal.stderr
