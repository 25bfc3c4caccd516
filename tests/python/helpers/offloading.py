"""What the tests of external back ends share. Importing it lets "numpy" and "evaluator" be found."""

import json
import os
import subprocess
import sys
from pathlib import Path

import tensorkiln as kiln
from helpers.paths import ROOT, TESTS

PACKAGE = Path(kiln.__file__).parent
EXAMPLES = ROOT / "examples"
sys.path.append(str(EXAMPLES))


@kiln.register_backend
class Evaluator(kiln.Backend):
    """Interprets the operators that `takes` lists, and adds `error` in a region that has `spoils`."""

    name = "evaluator"
    defaults = {"takes": "matmul", "spoils": "", "error": 0.0}  # noqa: RUF012

    def claims(self, node):
        return node.operator in self.options["takes"].split("+")

    def compile(self, region):
        return str(region).encode(), []

    def load(self, payload, constants, device):
        region = kiln.parse(payload)
        spoiled = any(node.operator == self.options["spoils"] for node in region.walk())

        def run(call):
            inputs = {f"input_{i}": x for i, x in enumerate(call.inputs)}
            for i, y in enumerate(kiln.interpret(region, inputs)):
                call.output(i, y.shape)[...] = y + self.options["error"] if spoiled else y

        return run


def regions_of(module):
    """The operators in each function, run-time checks aside."""
    bodies = module.functions.values()
    return [[node.operator for node in body.nodes if node.operator != "require"] for body in bodies]


def python(*arguments, status=0, **variables):
    return _run([sys.executable, *arguments], status, variables)


def command(*arguments, status=0, **variables):
    """The native executable, which has no Python."""
    return _run([PACKAGE / "kiln", *arguments], status, variables)


def inspect(model, folder):
    model.save(folder / "inspected.so")
    return json.loads(command("inspect", folder / "inspected.so", "--json").stdout)


def _run(words, status, variables):
    path = os.pathsep.join(map(str, (PACKAGE.parent, TESTS, EXAMPLES)))
    environment = os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == status, result.stdout + result.stderr
    return result
