"""What a run has found so far, in a file that is whole at every moment."""

import json
import os
import time
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

from .engines import OURS, Entry, Readiness
from .profiles import Launch

EXIT_CODES = {"PASSED": 0, "FAILED": 1, "INCOMPLETE": 3}
_MOST_NAMES = 40


@dataclass
class Outcome:
    """Of a check."""

    name: str
    status: str = "waiting"
    """Then "running", and in the end "passed", "failed" or "not run"."""
    seconds: float | None = None
    error: float | None = None
    failure: str = ""
    not_run: str = ""
    launched_one_by_one: str = ""
    """What a failed check does without CUDA's graphs and without overlapping kernels."""


@dataclass
class Timing:
    entry: Entry
    readiness: Readiness | None = None
    latency_ms: float | None = None
    """The median call or token, from Python, with the inputs on the device and a wait for the outputs."""
    queued_ms: float | None = None
    """The same, when many calls are made before one wait."""
    was_disturbed: bool = False
    """Whether something else was using the GPU."""
    launches: list[Launch] = field(default_factory=list)
    failure: str = ""


class Results:
    def __init__(self, path: Path, start: float) -> None:
        self.machine: dict[str, str] = {}
        self.failure = ""
        """Why nothing could run."""
        self.checks: list[Outcome] = []
        self.models: list[Timing] = []
        self._path, self._start = path, start

    def say(self, line: str) -> None:
        self.save()
        print(f"{time.monotonic() - self._start:4.0f} s  {line}", flush=True)

    def save(self) -> None:
        report = {
            "verdict": self.verdict(),
            "seconds": time.monotonic() - self._start,
            "failure": self.failure,
            "machine": self.machine,
            "checks": [vars(outcome) for outcome in self.checks],
            "models": [{"name": timing.entry.label, **asdict(timing)} for timing in self.models],
        }
        interim = self._path.with_name(f".{self._path.name}.part")
        interim.write_text(json.dumps(report, indent=1))
        os.replace(interim, self._path)

    def verdict(self) -> str:
        """A peer's failure is no fault of ours, but leaves a figure missing."""
        if self.failure or self._failed():
            return "FAILED"
        return "INCOMPLETE" if self._unfinished() else "PASSED"

    def summary(self) -> str:
        """It is short enough for the end of a log."""
        lines = ["", ", ".join(f"{name} {value}" for name, value in self.machine.items()), *self._table()]
        for reason in sorted({outcome.not_run for outcome in self.checks} - {""}):
            names = [outcome.name for outcome in self.checks if outcome.not_run == reason]
            lines.append(f"not run, because {reason}: {_some(names)}")
        for title, names in ("unfinished", self._unfinished()), ("failed", self._failed()):
            lines += [f"{title}: {_some(names)}"] if names else []
        statuses = [outcome.status for outcome in self.checks if not outcome.not_run]
        lines.append(f"{statuses.count('passed')} of {len(statuses)} checks passed; see {self._path}")
        return "\n".join([*lines, f"{self.verdict()} in {time.monotonic() - self._start:.0f} s"])

    def _failed(self) -> list[str]:
        ours = [timing for timing in self.models if timing.entry.engine == OURS]
        return [outcome.name for outcome in self.checks if outcome.failure] + [
            timing.entry.label for timing in ours if timing.failure
        ]

    def _unfinished(self) -> list[str]:
        checks = [outcome.name for outcome in self.checks if outcome.status in ("waiting", "running")]
        untimed = [timing.entry.label for timing in self.models if timing.latency_ms is None]
        return checks + [label for label in untimed if label not in self._failed()]

    def _table(self) -> list[str]:
        """Each peer appears in its faster layout, with its time as a multiple of ours."""
        timed = [timing for timing in self.models if timing.latency_ms]
        ours = {each.entry.race: each.latency_ms for each in timed if each.entry.engine == OURS}
        lines = [f"{'':52}      ms   ratio  queued ms    error  compile s"] if timed else []
        for (race, engine), layouts in groupby(timed, lambda each: (each.entry.race, each.entry.engine)):
            best = min(layouts, key=lambda timing: timing.latency_ms or 0)
            assert best.latency_ms
            assert best.readiness
            base = ours.get(race)
            ratio = f"{best.latency_ms / base:.2f}x" if base and engine != OURS else ""
            queued = f"{best.queued_ms:.3f}" if best.queued_ms else ""
            lines.append(
                f"{best.entry.label:52} {best.latency_ms:7.3f} {ratio:>7} {queued:>10} "
                f"{best.readiness.error:8.1e} {best.readiness.compile_seconds:10.1f}"
                + "  (the GPU was busy)"
                * best.was_disturbed
            )
        return lines


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return " ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)
