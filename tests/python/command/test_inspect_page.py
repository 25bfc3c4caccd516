"""The page of `kiln inspect --html`."""

import itertools
import json
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import numpy_helper

from benchmarks import graphs, zoo
from helpers import tiny_models
from helpers.commands import compile_to, run_kiln
from helpers.onnx_models import parse

MARKUP = "</script><!--<script>document.title='x'</script><img src=x onerror=alert(1)>&amp;\"'{/*data*/} é"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.elements and self.elements[-1][1].get("id") == "data" and text.strip():
            self.data = json.loads(text)
        elif self.lasttag != "script":
            self.texts.append(text)


def write_page(artifact, *options):
    run_kiln("inspect", artifact, "--html", artifact.with_suffix(".html"), *options)
    return artifact.with_suffix(".html")


def data_of(artifact, *options):
    return Page(write_page(artifact, *options).read_text()).data


def profile_of(artifact):
    path = artifact.with_suffix(".json")
    path.write_text(run_kiln("bench", artifact, "--runs", 2, "--threads", 1, "--profile", "--json").stdout)
    return path


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    model = parse("""(float[64, 32] x) => (y) {
        a = MatMul(x, w)
        b = Relu(a)
        c = MatMul(b, w)
        d = MatMul(c, w)
        e = Add(d, b)
        y = MatMul(e, w)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((32, 32), np.float32), "w"))
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.node[2].name = model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    return compile_to(tmp_path_factory.mktemp("page") / "<b>residual.so", model)


@pytest.fixture(scope="module")
def profile(residual):
    return profile_of(residual)


def test_holds_the_fused_graph(residual):
    steps = data_of(residual)["steps"]
    assert [step["nodes"] for step in steps] == [["a", "b"], [MARKUP], ["d", "e"], ["y"]]
    assert [step["sources"] for step in steps] == [[], [0], [0, 1], [2]]
    assert [(step["inputs"], step["outputs"]) for step in steps] == [([0], []), ([], []), ([], []), ([], [0])]
    assert steps[2]["results"] == [{"node": "e", "type": "f32[64, 32]"}]
    assert steps[2]["weight_bytes"] == 32 * 32 * 4


def test_holds_the_memory_plan(residual, tmp_path):
    lifetimes = data_of(residual)["lifetimes"]
    spans = sorted((block["first"], block["last"], block["in_arena"], block["bytes"]) for block in lifetimes)
    assert spans == [(0, 2, True, 8192), (1, 2, True, 8192), (2, 3, True, 8192), (3, 3, False, 8192)]

    data = data_of(compile_to(tmp_path / "skips.so", graphs.skips(40)))
    blocks = [block for block in data["lifetimes"] if block["in_arena"]]
    assert max(block["offset"] + block["bytes"] for block in blocks) == data["bytes"]["arena"]
    for a, b in itertools.combinations(blocks, 2):
        if a["first"] <= b["last"] and b["first"] <= a["last"]:
            assert a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]


def test_follows_values_through_branches_and_symbolic_sizes(tmp_path):
    data = data_of(compile_to(tmp_path / "branches.so", graphs.branches(12)))
    last = [i for i, step in enumerate(data["steps"]) if step["outputs"]]
    reached = set(last)
    for i in reversed(range(len(data["steps"]))):
        reached.update(data["steps"][i]["sources"] if i in reached else [])
    assert sum("Neg" in data["steps"][i]["nodes"][0] for i in reached) == 2
    assert any("rows" in block["formula"] for block in data["lifetimes"])


def test_holds_the_profile(residual, profile):
    measured = [launch["time_us"] for launch in json.loads(profile.read_text())["launches"]]
    assert [
        step["profile"]["time_us"] for step in data_of(residual, "--profile", profile)["steps"]
    ] == measured
    assert "profile" not in data_of(residual)


def test_needs_nothing_else_and_keeps_names_as_text(residual, profile):
    text = write_page(residual, "--profile", profile).read_text()
    page = Page(text)
    assert [tag for tag, _ in page.elements if tag in ("script", "img", "link", "b")] == ["script", "script"]
    assert all(
        attributes.get("href", "#").startswith("#") and "src" not in attributes
        for _, attributes in page.elements
    )
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|url\(|@import", text)
    assert (page.data["title"], page.data["inputs"][0]["name"]) == ("<b>residual.so", MARKUP)


def test_is_named_after_the_artifact(residual, tmp_path):
    for arguments in ([residual, "--html"], ["--html", residual]):
        run_kiln("inspect", *arguments, cwd=tmp_path)
        (tmp_path / "<b>residual.html").unlink()


def test_refuses_wrong_files(residual, profile, tmp_path):
    def error(*arguments, status=1):
        return run_kiln("inspect", *arguments, status=status, cwd=tmp_path).stderr

    other = compile_to(tmp_path / "other.so", tiny_models.dense())
    assert "the profile of another artifact" in error(other, "--html", "--profile", profile)
    for text in ("", "[1]", '{"median_ms": 1}', '{"launches": [{"instruction": "0"}]}', "[" * 100_000):
        (tmp_path / "bad.json").write_text(text)
        assert "is not a profile" in error(residual, "--html", "--profile", "bad.json")
    assert "would replace" in error(other, "--html", other, status=2)
    assert "requires --html" in error(residual, "--profile", profile, status=2)
    assert not list(tmp_path.glob("*.html"))


def render(path):
    """The page as a browser has it once its script has run."""
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--disable-component-update"]
    options += ["--enable-logging=stderr", f"--user-data-dir={path.parent / 'browser'}", "--dump-dom"]
    result = subprocess.run(
        ["chromium", *options, path.as_uri()], capture_output=True, text=True, timeout=300
    )
    assert "CONSOLE" not in result.stderr
    return Page(result.stdout)


@pytest.mark.long
def test_a_browser_shows_names_as_text(residual, profile):
    page = render(write_page(residual, "--profile", profile))
    assert page.texts.count(MARKUP) >= 3 and "<b>residual.so · TensorKiln" in page.texts
    assert not [tag for tag, _ in page.elements if tag == "img"]


BROWSE = """<script>{
  const seen = [];
  const stepsOf = (selector) => [...document.querySelectorAll(selector)].map((e) => Number(e.dataset.step));
  const look = () => seen.push([
    document.querySelector("#details h2").textContent,
    stepsOf("#graph .chosen"), stepsOf("#graph .unmatched")]);
  const click = (selector) =>
    document.querySelector(selector).dispatchEvent(new Event("click", {bubbles: true}));
  const field = document.getElementById("search");
  click('#graph [data-step="2"] td'); look();
  click('#details [data-step="1"]'); look();
  click('#memory rect[data-step="0"]'); look();
  field.value = "ONERROR"; field.dispatchEvent(new Event("input")); look();
  field.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"})); look();
  document.body.append(Object.assign(document.createElement("p"), {textContent: JSON.stringify(seen)}));
}</script></body>"""


@pytest.mark.long
def test_a_browser_follows_clicks_and_searches(residual):
    path = write_page(residual)
    path.write_text(path.read_text().replace("</body>", BROWSE))
    assert json.loads(next(text for text in render(path).texts if text.startswith("[["))) == [
        ["Step 2", [2], []],
        ["Step 1", [1], []],
        ["Step 0", [0], []],
        ["Step 0", [0], [0, 2, 3]],
        ["Step 1", [1], [0, 2, 3]],
    ]


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet50", "bert_base"])
def test_a_browser_draws_a_whole_model(name, tmp_path):
    run_kiln("compile", zoo.fetch(zoo.Variant(name)), "-o", tmp_path / "model.so")
    page = render(write_page(tmp_path / "model.so", "--profile", profile_of(tmp_path / "model.so")))
    steps = page.data["steps"]
    tags = [tag for tag, _ in page.elements]
    assert tags.count("circle") > len(steps) > 50
    assert tags.count("rect") >= len(steps) + sum(block["in_arena"] for block in page.data["lifetimes"])
    assert all(step["sources"] or step["inputs"] for step in steps)
