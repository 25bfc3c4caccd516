"""The pages of the manual and their code samples."""

import re
from typing import NamedTuple

from helpers.paths import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Sample(NamedTuple):
    language: str
    code: str


def samples(page):
    return [Sample(*found) for found in FENCE.findall(PAGES[page].read_text())]


def sample(page, part):
    """The code of the only sample of the page that contains `part`."""
    (code,) = (code for _, code in samples(page) if part in code)
    return code


def prose(page):
    return FENCE.sub("", PAGES[page].read_text())


# These build TensorKiln again, so test_install.py runs them. Each is known by a part of it.
INSTALLING = {
    "demo": ("README.md", "scripts/demo"),
    "checkout": ("README.md", "pip install ."),
    "url": ("install.md", '"git+$REPOSITORY"'),
    "wheels": ("install.md", "scripts/wheels"),
    "runtime": ("install.md", "subdirectory="),
    "library": ("install.md", "cmake --install"),
}
