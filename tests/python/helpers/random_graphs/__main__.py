"""Checks the graphs of a range of seeds, and shrinks those that fail."""

import argparse
import collections
import faulthandler
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

from . import check, generate, report, shrink

SECONDS_PER_GRAPH = 600
SEEDS_PER_WORKER = 250


def check_seeds(seeds, options, current, failures):
    counts = collections.Counter()
    for seed in seeds:
        current.value = seed
        faulthandler.dump_traceback_later(SECONDS_PER_GRAPH, exit=True)
        try:
            recipe = generate(seed)
            if failure := check(recipe, options.target, counts=counts):
                small = shrink(recipe, failure, options.target)
                print(f"seed {seed} FAILS: {report(*small, options.output / str(seed))}", flush=True)
                failures.value += 1
        except Exception:
            print(f"seed {seed} FAILS: {traceback.format_exc()}", flush=True)
            failures.value += 1
    tally = ", ".join(f"{count} {what}" for what, count in counts.items())
    print(f"seeds {seeds.start} to {seeds.stop - 1} done: {tally}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="scripts/random-graphs", description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("build/random-graphs"), help="for failures")
    options = parser.parse_args()
    os.environ.setdefault("KILN_POISON", "1")
    faulthandler.enable()

    # A worker process does the checking, so that a crash or a hang costs only its seed.
    forking = multiprocessing.get_context("fork")
    current, failures = forking.RawValue("q"), forking.RawValue("q")
    seed, end = options.first, options.first + options.count
    while seed < end:
        current.value = seed
        seeds = range(seed, min(seed + SEEDS_PER_WORKER, end))
        worker = forking.Process(target=check_seeds, args=(seeds, options, current, failures), daemon=True)
        worker.start()
        worker.join()
        if worker.exitcode != 0:
            print(f"seed {current.value} FAILS: the process ended with status {worker.exitcode}", flush=True)
            failures.value += 1
        seed = current.value + 1
    print(f"{failures.value} of {options.count} graphs failed on {options.target}")
    return 1 if failures.value else 0


sys.exit(main())
