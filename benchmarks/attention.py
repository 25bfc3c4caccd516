"""Attention alone, for 12 heads of 64 in float32, beside PyTorch's kernel and OpenVINO's."""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from . import engines, report, timing
from .process import in_fresh_process, peak_bytes
from .zoo import Arrays

_HEADS, _FEATURES, _GROUP = 12, 64, 4


@dataclass(frozen=True)
class Case:
    tokens: int
    causal: bool = False
    symbolic: bool = False
    key_heads: int = _HEADS

    def __str__(self) -> str:
        words = {"causal": self.causal, "symbolic": self.symbolic, "grouped": self.key_heads < _HEADS}
        return ", ".join([f"{self.tokens:,} tokens", *(word for word, holds in words.items() if holds)])

    def inputs(self) -> Arrays:
        heads = {"q": _HEADS, "k": self.key_heads, "v": self.key_heads}
        random = np.random.default_rng(0)
        return {
            name: random.standard_normal((1, count, self.tokens, _FEATURES), np.float32)
            for name, count in heads.items()
        }

    def model(self, nodes: str | None = None) -> onnx.ModelProto:
        tokens = "tokens" if self.symbolic else self.tokens
        queries, keys = (f"float[1, {heads}, {tokens}, {_FEATURES}]" for heads in (_HEADS, self.key_heads))
        return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
            attention({queries} q, {keys} k, {keys} v) => ({queries} y) {{
                {nodes or f"y = Attention<is_causal = {int(self.causal)}>(q, k, v)"}
            }}""")


# OpenVINO has one kernel for ONNX's operator and another for this.
_SPELLED_OUT = f"""
    scale = Constant<value = float {{{_FEATURES**-0.5}}}>()
    columns = Transpose<perm = [0, 1, 3, 2]>(k)
    products = MatMul(q, columns)
    scores = Mul(products, scale)
    weights = Softmax<axis = -1>(scores)
    y = MatMul(weights, v)"""
_TIMED = Case(512), Case(4096), Case(4096, causal=True), Case(4096, causal=True, symbolic=True)


def _pytorch_runner(case: Case, threads: int) -> engines.Runner:
    import torch

    torch.set_num_threads(threads)
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=case.causal)
    return functools.partial(engines.run_network, attend)


def _peak_flops(artifact: Path, threads: int) -> float:
    command = ["kiln", "bench", str(artifact), "--profile", "--json", "--threads", str(threads)]
    return 1e9 * float(json.loads(subprocess.check_output(command))["roofline"]["gflops_per_s"])


def _calls(case: Case, options: argparse.Namespace, folder: Path) -> dict[str, timing.Call]:
    file, spelled_out = folder / f"{case}.onnx", folder / f"{case} spelled out.onnx"
    onnx.save(case.model(), file)
    runners = {
        "TensorKiln": engines.tensorkiln_runner(file, folder / f"{case}.so", options.threads, options.target),
        "PyTorch": _pytorch_runner(case, options.threads),
        "OpenVINO": engines.openvino_runner(file, options.threads),
    }
    if not case.causal:
        onnx.save(case.model(_SPELLED_OUT), spelled_out)
        runners["OpenVINO, spelled out"] = engines.openvino_runner(spelled_out, options.threads)
    inputs = case.inputs()
    expected = runners["PyTorch"](inputs)
    for title, run in runners.items():
        if not engines.relative_error(run(inputs), expected) <= engines.TOLERANCE:
            sys.exit(f"error: {title} is wrong on {case}")
    return {f"{case}: {title}": functools.partial(run, inputs) for title, run in runners.items()}


def _print_speeds(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        calls = {key: call for case in _TIMED for key, call in _calls(case, options, Path(name)).items()}
        seconds = timing.median_latencies(calls, options.rounds, options.turn)
        peak = _peak_flops(Path(name) / f"{_TIMED[0]}.so", options.threads)
    rows = []
    for case in _TIMED:
        ours, pytorch, openvino = (
            min(time for key, time in seconds.items() if key.startswith(f"{case}: {engine}"))
            for engine in ("TensorKiln", "PyTorch", "OpenVINO")
        )
        share = 4 * _HEADS * _FEATURES * case.tokens**2 / ours / peak
        over_full = seconds[f"{Case(case.tokens)}: TensorKiln"] / ours
        rows.append(
            [
                str(case),
                *(f"{time * 1e3:.1f}" for time in (ours, pytorch, openvino)),
                f"{min(pytorch, openvino) / ours:.2f}",
                *(["", f"{over_full:.2f}"] if case.causal else [f"{share:.0%}", ""]),
            ]
        )
    print(report.table(["ms", "TensorKiln", "PyTorch", "OpenVINO", "speed-up", "of peak", "over full"], rows))


def _extra_bytes(case: Case, threads: int) -> int:
    """What a run adds to the most that has been resident, its result included."""
    import tensorkiln

    with tempfile.TemporaryDirectory() as folder:
        tensorkiln.compile(case.model()).save(Path(folder) / "model.so")
        model, inputs = tensorkiln.load(Path(folder) / "model.so", threads=threads), case.inputs()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    model.run(inputs)
    return peak_bytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark attention", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--target", default="cpu", help="TensorKiln's; the peers use all that the CPU has")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.3, help="seconds of timed runs in a turn")
    parser.add_argument("--memory", type=int, nargs="*", default=[8192, 32768], metavar="TOKENS")
    options = parser.parse_args()
    _print_speeds(options)
    print(f"\n{report.describe_machine()}. Medians on {options.threads} threads.\n")
    for tokens in options.memory:
        case = Case(tokens, causal=True, symbolic=True, key_heads=_HEADS // _GROUP)
        print(f"{case}: a run takes {in_fresh_process(_extra_bytes, case, options.threads) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
