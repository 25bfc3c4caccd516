"""An artifact asks nothing of the system that an old one lacks. manual/test_wheels.py runs them on one."""

import re
import subprocess

import numpy as np
import pytest

import tensorkiln as kiln
from helpers import library_calls
from helpers.emulation import on_x86_64
from tensorkiln import ops

C99 = re.compile(
    r"mem(cpy|move|set)|"
    r"(a?(sin|cos|tan)h?|exp|expm1|log|log1p|erf|pow|fmod|fma|sqrt|floor|ceil|trunc|nearbyint)f?"
)


def read_elf(path, *options):
    return subprocess.check_output(["readelf", "--wide", *options, path], text=True)


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64", "cpu:aarch64"])
def test_kernels_call_only_c99_and_name_no_version(target, tmp_path):
    path = tmp_path / "model.so"
    kiln.compile(library_calls.module(), target=target).save(path)
    called = re.findall(r" UND (\S+)", read_elf(path, "--dyn-syms"))
    assert "fmod" in called
    assert [name for name in called if not C99.fullmatch(name)] == []
    dynamic = read_elf(path, "--dynamic")
    assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) <= {"libm.so.6", "libgcc_s.so.1"}
    assert "VERNEED" not in dynamic and "RELR" not in dynamic


def cast_without_f16c(x, dtype):
    builder = kiln.Builder()
    module = builder.finish(ops.cast(builder.input("x", x.dtype.name, ["n"]), dtype))
    return kiln.compile(module, target="cpu:x86-64")(x)


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@on_x86_64
def test_every_float16_is_widened_without_f16c():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same_floats(cast_without_f16c(halves, "float32"), halves.astype(np.float32))


@on_x86_64
def test_float16_is_rounded_to_even_without_f16c():
    """Each float16, each tie and their neighbours, at every exponent of float32."""
    steps = np.arange(1 << 20, dtype=np.uint32) << 12
    floats = np.concat([steps - 1, steps, steps + 1]).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same_floats(cast_without_f16c(floats, "float16"), floats.astype(np.float16))
