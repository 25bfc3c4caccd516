"""Times several engines in turns, so that a change in the machine's speed reaches them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

_MIN_RUNS_PER_TURN = 3
_WARM_UP_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.02
_IDLE_LIMIT_SECONDS = 5.0

Call = Callable[[], object]


def median_latencies(calls: Mapping[str, Call], rounds: int, turn_seconds: float) -> dict[str, float]:
    """Seconds per call. Within its turn an engine runs back to back, with its threads free to spin."""
    names = list(calls)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            _wait_until_idle()
            _repeat(calls[name], 1, _WARM_UP_SECONDS)
            samples[name] += _repeat(calls[name], _MIN_RUNS_PER_TURN, turn_seconds)
    return {name: statistics.median(times) for name, times in samples.items()}


def _repeat(call: Call, min_runs: int, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < min_runs or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _wait_until_idle() -> None:
    """Returns when the last engine's threads have stopped spinning."""
    limit = time.perf_counter() + _IDLE_LIMIT_SECONDS
    while time.perf_counter() < limit:
        used = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - used < 0.05 * _IDLE_POLL_SECONDS:
            return
    raise RuntimeError("an engine's threads keep spinning after its turn, which would slow the others")
