"""Writes the text of docs/operators.md, from ONNX's list of operators and what the importer says of each."""

from collections import defaultdict

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

import tensorkiln as kiln
from helpers.onnx_cases import DISPUTED, RANDOM, REFUSED, node_cases
from helpers.onnx_models import make_model

INTRODUCTION = """# ONNX operators

`scripts/operator-page` generates this page from onnx {version}. [onnx.md](onnx.md) describes the importer.

Of ONNX's {total:,} default-domain node tests whose inputs and outputs are tensors of bools, 8- to 64-bit
integers or 16- to 64-bit floats, {passing:,} ({share:.1%}) pass through compiled code at ONNX's tolerance.
{refused} are refused with an error. {disputed} do not match the recorded outputs, but do match
ONNX Runtime or ONNX's reference evaluator. {random} record the draws of NumPy's generator, and ours differ.

## Supported

The opsets are those in which an operator's definition changes, from the one in force at opset 7. The tests
are those of one node; the others run an operator's expansion into other operators.

| operator | opsets | tests that pass |
|---|---|---|"""


def is_supported(operator, domain=""):
    try:
        kiln.from_onnx(make_model([onnx.helper.make_node(operator, [], ["y"], domain=domain)], [], {}))
    except kiln.ModelError as error:
        return f'{operator}" in node' not in str(error)
    return True


def opsets_by_operator():
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].append(schema.since_version)
    return {name: sorted({max(version, 7) for version in versions[name]}) for name in sorted(versions)}


def beyond_the_standard(standard):
    """A table of the other operators that ONNX Runtime has CPU kernels for."""
    kernels = {
        (each.domain, each.op_name)
        for each in get_all_opkernel_def()
        if each.provider == "CPUExecutionProvider"
    }
    rows = ["| domain | supported | not supported |", "|---|---|---|"]
    for domain, known in (("", standard), ("com.microsoft", ())):
        names = sorted(name for place, name in kernels if place == domain and name not in known)
        supported = [name for name in names if is_supported(name, domain)]
        missing = [name for name in names if name not in supported]
        rows.append(f"| {domain or 'default'} | {', '.join(supported)} | {', '.join(missing)} |")
    return rows


def score(operator):
    names = [
        name
        for name, case in node_cases().items()
        if [node.op_type for node in case.model.graph.node] == [operator]
    ]
    passing = [name for name in names if name not in {*REFUSED, *DISPUTED, *RANDOM}]
    return f"{len(passing)} of {len(names)}" if names else ""


def reasons_table(heading, reasons):
    groups = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        groups[reason].append(f"`{name}`")
    rows = [f"| {reason} | {', '.join(names)} |" for reason, names in groups.items()]
    return [f"| {heading} | tests |", "|---|---|", *rows]


def render():
    total = len(node_cases())
    passing = total - len(REFUSED) - len(DISPUTED) - len(RANDOM)
    opsets = opsets_by_operator()
    supported = [name for name in opsets if is_supported(name)]
    lines = [
        INTRODUCTION.format(
            version=onnx.__version__,
            total=total,
            passing=passing,
            share=passing / total,
            refused=len(REFUSED),
            disputed=len(DISPUTED),
            random=len(RANDOM),
        ),
        *(f"| {name} | {', '.join(map(str, opsets[name]))} | {score(name)} |" for name in supported),
        "\n## Not supported\n",
        ", ".join(name for name in opsets if name not in supported) + ".",
        "\nThe domain `ai.onnx.ml`, which the models of scikit-learn use, is missing too.",
        "[ONNX Runtime can run](onnx.md#operators-that-are-missing) nodes whose tensors are numeric.",
        "\n## Beyond the standard\n",
        "These are the other operators that ONNX Runtime runs on CPUs.",
        "[onnx.md](onnx.md#onnx-runtimes-own-operators) lists the forms that are refused.\n",
        *beyond_the_standard(opsets),
        "\n## Tests that are refused\n",
        *reasons_table("the error says", REFUSED),
        "\n## Tests that match another implementation instead\n",
        *reasons_table("reason", DISPUTED),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(render(), end="")
