"""The C and C++ examples, built against an installed tree. tests/cpp/runtime tests the interface itself."""

import os
import re
import shlex
import subprocess

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import tiny_models
from helpers.paths import BUILD, ROOT

EXAMPLES = ROOT / "examples"
WEIGHTS = np.abs(tiny_models.WEIGHTS)


def run(*command, **variables):
    return subprocess.check_output(command, text=True, env={**os.environ, **variables})


def needed(library):
    return set(re.findall(r"NEEDED.*\[(.*?)\.so", run("readelf", "--dynamic", library)))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed, so that no path in it can be absolute."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libkiln_runtime.so")).parent


@pytest.fixture(scope="module")
def artifact(prefix):
    (prefix.parent / "model.onnx").write_bytes(tiny_models.dense(WEIGHTS).SerializeToString())
    run(prefix / "bin" / "kiln", "compile", prefix.parent / "model.onnx", "-o", prefix.parent / "model.so")
    return prefix.parent / "model.so"


def assert_classifies(printed):
    index, value = re.fullmatch(r"y\[(\d+)\] = (.*)\n", printed).groups()
    expected = tiny_models.dense_reference(np.arange(4) / 256, WEIGHTS)
    assert (int(index), float(value)) == (expected.argmax(), pytest.approx(expected.max(), rel=1e-4))


def test_examples_build_with_find_package(prefix, artifact, tmp_path):
    run("cmake", "-S", EXAMPLES, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert_classifies(run(tmp_path / "classify", artifact))
    sums = [float(line.split()[-1]) for line in run(tmp_path / "serve", artifact).splitlines()]
    assert sums == pytest.approx(np.arange(4) * WEIGHTS.sum(), rel=1e-4)
    for program in ("classify", "serve"):
        result = subprocess.run([tmp_path / program, __file__], capture_output=True, text=True)
        assert result.returncode == 1
        assert "not a TensorKiln artifact" in result.stderr


def test_example_builds_with_pkg_config(libraries, artifact, tmp_path):
    def pkg_config(*options):
        return shlex.split(run("pkg-config", *options, "tensorkiln", PKG_CONFIG_PATH=libraries / "pkgconfig"))

    assert pkg_config("--modversion") == [kiln.__version__]
    program = tmp_path / "classify"
    strict = ["-std=c99", "-pedantic", "-Werror"]
    run("cc", *strict, EXAMPLES / "classify.c", "-o", program, *pkg_config("--cflags", "--libs"))
    assert_classifies(run(program, artifact, LD_LIBRARY_PATH=libraries))
    assert "[libkiln_runtime.so.0]" in run("readelf", "--dynamic", program)


def test_headers_need_no_dlpack_on_the_system(prefix, tmp_path):
    """A freestanding compiler has only its own headers."""
    (tmp_path / "use.c").write_text("#include <kiln/backend.h>\nDLTensor tensor;\n")
    own = run("cc", "-print-file-name=include").strip()
    options = ["-ffreestanding", "-nostdinc", "-isystem", own, "-I", prefix / "include", "-fsyntax-only"]
    run("cc", *options, tmp_path / "use.c")
    assert {path.name for path in prefix.rglob("*.h")} == {"runtime.h", "backend.h", "dlpack.h"}


def test_libraries_need_only_what_every_linux_has(libraries):
    def is_common(name):
        return re.fullmatch(r"libc|libm|libstdc\+\+|libgcc_s|libz|ld-linux.*", name)

    runtime, compiler = libraries / "libkiln_runtime.so", libraries / "tensorkiln" / "libkiln_compiler.so"
    assert {name for name in needed(runtime) if not is_common(name)} == set()
    assert {name for name in needed(compiler) if not is_common(name)} == {"libkiln_runtime"}
    assert runtime.stat().st_size < 1_000_000
