"""Single operators at one and ten times a size, beside ONNX Runtime, to find those that fall off a cliff."""

import argparse
import functools
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import engines, report, timing
from .operator_cases import Case, all_cases

_FACTOR = 10
_SLOWEST = 1.5
# Leaves room for a logarithm, and for data that no longer fits a cache.
_FASTEST_GROWTH = 2.5 * _FACTOR
_ENGINES = "tensorkiln", "onnxruntime"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peer_seconds: float
    error: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.peer_seconds


def _measure(case: Case, options: argparse.Namespace) -> Measurement:
    model, inputs = case.model_and_inputs()
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "case.onnx"
        onnx.save(model, path)
        calls = {
            engine: functools.partial(engines.file_runner(engine, path, Path(name), options.threads), inputs)
            for engine in _ENGINES
        }
        ours, theirs = (call() for call in calls.values())
        seconds = timing.median_latencies(calls, options.rounds, options.turn)
    return Measurement(seconds["tensorkiln"], seconds["onnxruntime"], engines.relative_error(ours, theirs))


def _findings(small: Measurement, large: Measurement) -> str:
    error = max(small.error, large.error)
    found = {
        "slower": max(small.ratio, large.ratio) > _SLOWEST,
        "grows": large.seconds > _FASTEST_GROWTH * small.seconds,
        f"differs by {error:.0e}": error > engines.TOLERANCE,
    }
    return ", ".join(word for word, holds in found.items() if holds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--all", action="store_true", help="also list the cases with nothing to find")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.02, help="seconds of timed runs in a turn")
    options = parser.parse_args()
    pairs = [
        pair
        for pair in zip(all_cases(1), all_cases(_FACTOR), strict=True)
        if re.search(options.pattern, str(pair[0]))
    ]
    if not pairs:
        parser.error(f"no case matches {options.pattern!r}")
    rows = []
    for cases in pairs:
        print(cases[0], file=sys.stderr)
        small, large = (_measure(case, options) for case in cases)
        figures = [
            text for each in (small, large) for text in (f"{each.seconds * 1e3:.3f}", f"{each.ratio:.2f}")
        ]
        rows.append(
            [str(cases[0]), *figures, f"{large.seconds / small.seconds:.1f}", _findings(small, large)]
        )
    header = ["case", "ms", "of peer", f"ms at {_FACTOR}x", "of peer", "growth", "findings"]
    print(report.table(header, [row for row in rows if options.all or row[-1]]))
    found = sum(bool(row[-1]) for row in rows)
    print(f"\n{found} of {len(rows)} cases have findings. The peer is ONNX Runtime.")
    print(f"{report.describe_machine()}. Medians on {options.threads} threads.")


if __name__ == "__main__":
    main()
