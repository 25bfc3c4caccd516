"""Which NVRTC compiles. Stand-ins of any version play the machine's other installations."""

import subprocess
import sys

import onnx
import pytest

import tensorkiln as kiln
from helpers.commands import MOCK_CUDA, PYTHON_ENVIRONMENT
from helpers.gpu_check import need_nvrtc, run_command
from helpers.tiny_models import dense
from tensorkiln._support.nvrtc import find_packaged

# Like NVRTC 13.0, it asks the loader for its builtins, and has no path of its own for that.
STAND_IN = r"""
#include <dlfcn.h>
#include <string.h>
#define RESULT(name, text) \
  int nvrtcGet##name##Size(void* program, size_t* size) { *size = sizeof(text); return 0; } \
  int nvrtcGet##name(void* program, char* to) { strcpy(to, text); return 0; }
RESULT(ProgramLog, "no builtins") RESULT(CUBIN, "") RESULT(PTX, "// stand-in " VERSION "\n.version")
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int* cards) { *cards = CARD; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcCompileProgram() { return dlopen("libnvrtc-builtins.so." VERSION, RTLD_NOW) ? 0 : 7; }
"""
# No real NVRTC knows this card, so those of this machine are passed over.
CARD = 95
FOLDERS = {12: "nvidia/cuda_nvrtc/lib", 13: "nvidia/cu13/lib"}


def install(folder, major, minor, builtins=True, card=CARD):
    folder.mkdir(parents=True, exist_ok=True)
    macros = f"-DMAJOR={major}", f"-DMINOR={minor}", f'-DVERSION="{major}.{minor}"', f"-DCARD={card}"
    files = {f"libnvrtc.so.{major}": STAND_IN} | (
        {f"libnvrtc-builtins.so.{major}.{minor}": "int unused;"} if builtins else {}
    )
    for name, source in files.items():
        command = "cc", "-shared", "-fPIC", *macros, f"-Wl,-soname,{name}", "-xc", "-", "-o", folder / name
        subprocess.run(command, input=source, text=True, check=True)
    return folder / f"libnvrtc.so.{major}"


def package(root, major, minor, **options):
    """The folder that pip would have installed it into."""
    site = root / f"site-{major}.{minor}"
    install(site / FOLDERS[major], major, minor, **options)
    return site


def evaluate(expression, sites=(), driver=None, **variables):
    program = f"""if True:
        import sys
        sys.path += {list(map(str, sites))}
        import tensorkiln as kiln
        from tensorkiln import _cache, _compiler
        from tensorkiln._support.nvrtc import offer_packaged
        print({expression})"""
    environment = PYTHON_ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    environment |= MOCK_CUDA | {"MOCK_CUDA_VERSION": str(driver or 99000)}
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    return result.stdout.strip() or result.stderr


def chosen(sites=(), driver=None, **variables):
    said = evaluate(f"offer_packaged() or _compiler.nvrtc_id('cuda:sm_{CARD}')", sites, driver, **variables)
    return said.removeprefix("// stand-in ")


def test_the_builtins_beside_a_library_are_found(tmp_path):
    assert chosen([package(tmp_path, 13, 71)]) == "13.71"
    assert chosen(KILN_NVRTC=install(tmp_path / "named", 12, 72)) == "12.72"


def test_one_that_will_not_do_is_passed_over(tmp_path):
    install(tmp_path / "toolkit/lib64", 11, 8).rename(tmp_path / "toolkit/lib64/libnvrtc.so")
    useless = [package(tmp_path, 13, 71, builtins=False), package(tmp_path, 13, 72, card=75)]
    assert chosen([*useless, package(tmp_path, 12, 73)], CUDA_HOME=tmp_path / "toolkit") == "12.73"
    said = chosen(useless, CUDA_HOME=tmp_path / "toolkit")
    for reason in "NVRTC 11.8 is too old", "(status 7): no builtins", f"13.72 cannot compile for sm_{CARD}":
        assert reason in said


def test_the_drivers_version_decides(tmp_path):
    sites = [package(tmp_path, *version) for version in [(13, 71), (12, 73), (12, 72), (12, 71)]]
    for driver, version in {13710: "13.71", 13000: "12.73", 12720: "12.72", 12000: "12.73"}.items():
        assert chosen(sites, driver) == version
    assert chosen(sites[:1], 12000) == "13.71"


def test_it_is_part_of_the_caches_key(tmp_path):
    module = "(lambda b: b.finish(b.input('x', 'float32', [1])))(kiln.Builder())._graph"
    key = f"_cache.path_for('torch', {module}, 'cuda:sm_{CARD}', 'highest').name"
    first, second = (package(tmp_path, 13, minor) for minor in (71, 72))
    keys = [evaluate(key, [site]) for site in (first, first, second)]
    assert keys[0].endswith(".so") and keys[0] == keys[1] != keys[2]


def test_choosing_one_leaves_the_process_free_to_fork():
    need_nvrtc()
    forks = "offer_packaged() or _compiler.nvrtc_id('cuda:sm_90') and __import__('os').fork()"
    assert evaluate(f"'' if {forks} else kiln.device_name('cuda')") == "Mock"


def compile_with(library, folder):
    onnx.save(dense(), folder / "model.onnx")
    arguments = folder / "model.onnx", "--target", "cuda:sm_90", "-o", folder / "model.so"
    return run_command("compile", *arguments, KILN_NVRTC=str(library))


def test_the_real_package_compiles_and_an_older_driver_is_told_so(tmp_path):
    if not find_packaged():
        pytest.skip("the package nvidia-cuda-nvrtc is not installed")
    # Through a link, it does not find its builtins by itself.
    (tmp_path / "libnvrtc.so").symlink_to(find_packaged()[0])
    result = compile_with(tmp_path / "libnvrtc.so", tmp_path)
    assert result.returncode == 0, result.stderr
    load = f"kiln.load({str(tmp_path / 'model.so')!r}).target"
    assert evaluate(load, MOCK_CUDA_CARD=100) == "cuda:sm_90"
    said = evaluate(load, driver=11080)
    assert "its cubin: " in said and "its PTX: " in said and "This one is for 11.8" in said


@pytest.mark.parametrize(
    ("library", "message"),
    [("no-such-nvrtc.so", "cannot open the NVRTC library"), ("libm.so.6", "has no function nvrtc")],
)
def test_a_missing_nvrtc_is_an_error(library, message, tmp_path):
    result = compile_with(library, tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "model.so").exists()


def test_other_targets_have_none():
    assert kiln._compiler.nvrtc_id("cpu") == kiln._compiler.nvrtc_id("opencl:sm_90") == ""
