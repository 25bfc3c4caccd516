"""Where things are in the repository."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build"
TESTS = ROOT / "tests" / "python"
DATA = TESTS / "data"
