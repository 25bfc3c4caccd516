"""Runs the native `kiln` with nothing in its environment."""

import json
import subprocess

from helpers.commands import COMMAND


def kiln(*arguments, status=0):
    """Returns standard output, or standard error for a failure. PATH is empty: no toolchain is needed."""
    result = subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, env={"PATH": ""}, timeout=120
    )
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def report(*arguments):
    return json.loads(kiln(*arguments, "--json"))
