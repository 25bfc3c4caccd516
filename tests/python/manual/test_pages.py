"""Runs the manual's samples, page by page and in order, and checks its links and names."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorkiln as kiln
from helpers import tiny_models
from helpers.gpu_check import has_nvrtc
from helpers.paths import BUILD, ROOT
from helpers.tiny_models import make_model, port
from manual.pages import INSTALLING, PAGES, prose, sample, samples
from tensorkiln import _backends, _compiler, ops

# All the samples that are not run, each known by a part of it.
NEEDS_A_GPU = [
    ("gpu.md", 'target="cuda"'),
    ("gpu.md", "torch.cuda.graph"),
    ("gpu.md", "tensorkiln-gpu/check"),
]
NEEDS_NVRTC = [("backends.md", 'target="cuda:sm_90"'), ("backends.md", "--target cuda:sm_90")]

MANUAL = "\n".join(path.read_text() for path in PAGES.values())
PACKAGE = Path(kiln.__file__).parent


def classifier():
    nodes = [
        helper.make_node("Conv", ["input", "w"], ["features"], strides=[32, 32]),
        helper.make_node("GlobalAveragePool", ["features"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["scores"]),
    ]
    weights = numpy_helper.from_array(tiny_models.WEIGHTS.reshape(4, 3, 1, 1), "w")
    return make_model(nodes, [port("input", [1, 3, 224, 224])], [port("scores", [1, 4])], [weights])


def layer():
    model = tiny_models.dense()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 2
    return model


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    onnx.save(classifier(), folder / "resnet50.onnx")
    onnx.save(layer(), folder / "model.onnx")
    onnx.save(tiny_models.identities({"input_ids": (["rows", "tokens"], "int64")}), folder / "bert.onnx")
    for name in ("resnet50", "model"):
        kiln.compile(folder / f"{name}.onnx").save(folder / f"{name}.so")
    np.save(folder / "image.npy", np.ones((1, 3, 224, 224), np.float32))
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture
def folder(stand_ins, tmp_path, monkeypatch):
    """Works in a copy of the stand-ins, as if the package were installed."""
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BUILD}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_backends, "_registered", {})
    return tmp_path


def set_up_pytorch(monkeypatch):
    import torch
    import torchvision
    from torch.jit._trace import trace

    from helpers.torch_checks import register_entry_point

    class Net(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).mean((2, 3))

    net, x = Net(3, 4, 1, stride=32).eval(), torch.ones(2, 3, 224, 224)
    torch.export.save(torch.export.export(net, (x,)), "model.pt2")
    trace(net, x).save("traced.pt")
    monkeypatch.setattr(torchvision.models, "resnet50", lambda: net)
    register_entry_point()


def set_up_generating(monkeypatch):
    """A folder of that name comes before the hub."""
    from helpers.language_models import make_model, make_tokenizer

    for part in make_model("llama", num_hidden_layers=1), make_tokenizer():
        part.save_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct")


def set_up_c(monkeypatch):
    prefix = Path("prefix").absolute()
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(next(prefix.rglob("pkgconfig"))))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(prefix))


SET_UP = {"pytorch.md": set_up_pytorch, "generating.md": set_up_generating, "c-api.md": set_up_c}


def shell(code):
    subprocess.run(["bash", "-euxo", "pipefail", "-c", code], check=True, timeout=600)


def assert_is_excerpt(path, code):
    source = (ROOT / path).read_text()
    for piece in code.split("\n", 1)[1].split("\n\n"):
        assert piece in source, path


def run(language, code, names):
    if excerpt := re.match(r"(?://|#) (\S+/\S+)\n", code):
        assert_is_excerpt(excerpt[1], code)
    elif language == "python":
        exec(code, names)
    elif language == "sh" and re.fullmatch(r"(kiln [^|><;&$\\\n]*\n)+", code):
        # As the command that pip installs does, but without importing PyTorch again for each line.
        for line in code.splitlines():
            assert (
                _compiler.run_command([word.encode() for word in shlex.split(line, comments=True)[1:]]) == 0
            )
    elif language == "sh":
        shell(code)
    elif language == "kiln":
        kiln.compile(kiln.parse(code))
    elif language == "c":
        Path("main.c").write_text(code)
        shell("cc -fsyntax-only -Wall -Werror main.c $(pkg-config --cflags tensorkiln)")
    elif language == "cmake":
        Path("CMakeLists.txt").write_text(code)
        shell("cmake -B built -G Ninja && cmake --build built && built/main")
    else:
        pytest.fail(f"a sample needs a language that can be run, or `text`:\n{code}")


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("page", [page for page in PAGES if any(s.language != "text" for s in samples(page))])
def test_samples(page, folder, monkeypatch):
    left_out = [*INSTALLING.values(), *NEEDS_A_GPU, *([] if has_nvrtc() else NEEDS_NVRTC)]
    left_out = {sample(page, part) for where, part in left_out if where == page}
    if page in SET_UP:
        SET_UP[page](monkeypatch)
    names = {"__name__": "__main__", "kiln": kiln, "np": np}
    for language, code in samples(page):
        if language != "text" and code not in left_out:
            run(language, code, names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths(page):
    without_code = re.sub("`[^`]*`", "", prose(page))
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", without_code):
        assert (PAGES[page].parent / target).exists(), target
        assert not anchor or anchor in anchors(Path(target).name or page), f"{target}#{anchor}"
    for path in re.findall(r"`((?:src|tests|python|scripts|examples|include)/[\w./-]+)", prose(page)):
        assert (ROOT / path).exists(), path
    assert page == "README.md" or f"(docs/{page})" in prose("README.md")


def missing(names, text=MANUAL):
    assert names
    return [name for name in names if not re.search(rf"`[^`\n]*(?<![\w-]){name}(?![\w-])", text)]


def test_names_all_that_python_has():
    assert missing(kiln.__all__) == []
    assert missing(ops.__all__, prose("building.md")) == []
    classes = [getattr(module, name) for module in (kiln, kiln.patterns) for name in module.__all__]
    members = {name for value in classes if isinstance(value, type) for name in vars(value)}
    assert missing({name for name in members if not name.startswith("_")}) == []


def test_names_every_flag():
    def help_of(*command):
        return subprocess.check_output([BUILD / "kiln", *command, "--help"], text=True)

    commands = re.findall(r"^  (\w+) ", help_of().partition("Subcommands:")[2], re.MULTILINE)
    options = re.findall(r"^  (-[\w,-]+)", "".join(map(help_of, commands)), re.MULTILINE)
    assert missing({f"(?:{option.replace(',', '|')})" for option in options}, prose("command.md")) == []


def test_names_every_c_function_and_variable():
    headers = "".join(path.read_text() for path in ROOT.glob("include/kiln/*.h"))
    assert missing(set(re.findall(r"\b(kiln_\w+)\(", headers))) == []
    sources = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("src/**/*.h"), *ROOT.glob("python/**/*.py")]
    variables = set(re.findall(r'"(KILN_[A-Z_]+)"', "".join(path.read_text() for path in sources)))
    # The package passes these to its own libraries.
    assert missing(variables - {"KILN_PACKAGED_NVRTC", "KILN_PACKAGED_LIBRARIES"}) == []
