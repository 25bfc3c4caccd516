"""What the tests of the text form and of the passes share."""

import tensorkiln as kiln
from helpers.paths import DATA

VERSION_1 = DATA / "version1.kiln"


def assert_round_trips(module):
    text = str(module)
    parsed = kiln.parse(text)
    assert str(parsed) == text
    assert parsed == module
    return parsed
