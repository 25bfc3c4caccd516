"""CUDA code, as far as it can be checked without running it."""

import contextlib
import itertools
import re

import pytest

import tensorkiln as kiln
from gpu.cases import CASES
from helpers.declared import subject_of
from helpers.gpu_check import Build, need_nvrtc, with_tf32
from helpers.schedule_graph import Graph
from helpers.tiny_models import DTYPES, dense
from tensorkiln import ops

SCALAR_FUNCTIONS = [name for name in ops.__all__ if subject_of(name) in ("Elementwise", "Quantisation")]
INSTRUCTIONS = {
    "wide_elementwise": [r"ld\.global\S*\.v4\.", r"st\.global\S*\.v4\."],
    "warp_reduction": [r"shfl\.sync\.bfly"],
    "block_reduction": [r"shfl\.sync\.bfly", r"bar\.sync"],
    "matmul": [r"cp\.async\.cg", r"ld\.shared\S*\.v4\.", r"fma\.rn\.f32"],
    "convolution": [r"cp\.async\.cg"],
    "matmul_in_float16": [r"mma\.sync\S*\.f16\.f16", "ldmatrix", r"cp\.async\.cg"],
    "matmul_in_bfloat16": [r"mma\.sync\S*\.bf16\.bf16"],
    "matmul_in_tf32": [r"mma\.sync\S*\.tf32\.tf32"],
    "matmul_of_bytes": [r"mma\.sync\S*k32\S*\.s32\.u8\.s8", "ldmatrix", r"cp\.async\.cg"],
    "convolution_in_float16": [r"mma\.sync\S*\.f16\.f16"],
    "attention_in_float16": [
        r"mma\.sync\S*\.f16\.f16",
        r"ldmatrix\S*\.trans",
        r"ex2\.approx",
        r"cp\.async\.cg",
    ],
}


def build_together(names, target, folder):
    """One graph, since starting NVRTC takes longer than a small kernel does."""
    g = Graph()
    for name in names:
        g.output(*CASES[name].fill(g))
    return Build(g, target, folder)


def ptx_by_description(build):
    text = "".join(path.read_text() for path in build.folder.glob("*.ptx"))
    entries = {entry.partition("(")[0]: entry for entry in text.split(".entry ")}
    return {kernel["description"]: entries[kernel["name"]] for kernel in build.report["kernels"]}


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("card", ["sm_86", "sm_90"])
def test_every_schedule_compiles_to_the_instructions_it_is_meant_for(card, tf32, tmp_path):
    names = [name for name, case in CASES.items() if case.tf32 == tf32]
    build = build_together(names, with_tf32(f"cuda:{card}", tf32), tmp_path)
    kernels = ptx_by_description(build)
    for name in names:
        CASES[name].assert_chosen(kernels)
        ptx = "".join(text for kernel, text in kernels.items() if re.match(CASES[name].patterns[0], kernel))
        assert [wanted for wanted in INSTRUCTIONS.get(name, []) if not re.search(wanted, ptx)] == [], name
    everything = "".join(kernels.values())
    assert all(atomic.endswith(".min.s32") for atomic in re.findall(r"\s((?:atom|red)\.\S+)", everything))
    assert tf32 or "tf32" not in everything
    assert [kernel for kernel in build.report["kernels"] if kernel["spill_bytes"]] == []


@pytest.mark.parametrize(("card", "is_recent"), [("sm_75", False), ("sm_120", True)])
def test_the_oldest_and_the_newest_card(card, is_recent, tmp_path):
    build = build_together(["convolution_in_float16", "layer_norm"], f"cuda:{card}", tmp_path)
    ptx = "".join(ptx_by_description(build).values())
    assert ("mma.sync" in ptx, "cp.async" in ptx) == (is_recent, is_recent)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_every_scalar_function_compiles(dtype):
    need_nvrtc()
    b = kiln.Builder()
    x, y = (b.input(name, dtype, ["n"]) for name in "xy")
    results = [ops.cast(x, other) for other in DTYPES]
    for name, operands in itertools.product(SCALAR_FUNCTIONS, [(x,), (x, y)]):
        with contextlib.suppress(kiln.InputError, kiln.ModelError):
            results.append(getattr(ops, name)(*operands))
    assert len(results) > len(DTYPES) + 5
    kiln.compile(b.finish(sum(ops.cast(result, "float32") for result in results)), target="cuda:sm_90")


@pytest.mark.parametrize(
    "options", ["", "sm_", "sm_90a", "sm_-90", "90", "sm_90,", "sm_86,sm_90", "sm_90,fast"]
)
def test_an_unknown_option_is_an_error(options):
    with pytest.raises(kiln.InputError, match="one card, such as sm_90, and tf32"):
        kiln.compile(dense(), target=f"cuda:{options}")


def test_too_old_a_card_is_an_error():
    with pytest.raises(kiln.DeviceError, match=r"sm_70 is too old: .* sm_75 or later"):
        kiln.compile(dense(), target="cuda:sm_70")


def test_a_card_that_nvrtc_does_not_know_is_an_error():
    need_nvrtc()
    with pytest.raises(kiln.DeviceError, match="cannot compile for sm_999"):
        kiln.compile(dense(), target="cuda:sm_999")


@pytest.mark.parametrize("target", ["opencl", "cuda:sm_90"])
def test_compiling_twice_gives_the_same_bytes(target, tmp_path):
    names = ["convolution", "softmax", "depthwise"]
    first, second = (build_together(names, target, tmp_path).artifact.read_bytes() for _ in range(2))
    assert first == second
