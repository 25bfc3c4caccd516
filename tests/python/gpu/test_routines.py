"""Scans, sorts, compactions, scatters and suppressions on a GPU, against NumPy."""

import random

import numpy as np
import pytest

import tensorkiln as kiln
from gpu import routine_cases as cases
from helpers.choosing import Chooser
from helpers.gpu_check import GPU, OCLGRIND, run_command, simulate
from helpers.sampling import drawn_or_long, seeds
from helpers.schedule_check import assert_close, reference
from helpers.schedule_graph import Graph

pytestmark = pytest.mark.gpu


def check(problem, *runs, fixed=None):
    """Each run is a dict of sizes. A GPU may replay the third call, which must give the same bits."""
    model = kiln.compile(problem.module(**fixed or {}), target=GPU)
    for seed, sizes in enumerate(runs):
        feed = problem.feed(seed, **sizes)
        first, *others = (model.run(feed) for _ in range(3 if seed == 0 else 1))
        problem.assert_solved(first, feed)
        for outputs in others:
            assert [y.tobytes() for y in outputs] == [y.tobytes() for y in first]


def sizes(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


# One model of symbolic sizes each, at the edges of its size classes.
EDGES = {
    "scan_along": (
        cases.scan("cum_sum", "float32", ["rows", "n"], reverse=True),
        sizes("rows n", (2, 4609), (0, 5), (5, 0), (5, 1), (5, 288), (3, 289), (1, 4608), (300, 300)),
    ),
    "scan_across": (
        cases.scan("cum_max", "int32", ["n", "rows"], exclusive=True),
        sizes("rows n", (33, 145), (1, 1), (130, 9), (3, 10), (2, 2000), (8200, 11)),
    ),
    "sort": (
        cases.top("float32", ["rows", "n"]),
        sizes(
            "rows n k",
            (1, 8193, 1030),
            (5, 1, 1),
            (5, 7, 0),
            (5, 64, 64),
            (2, 65, 3),
            (2, 1024, 1024),
            (2, 1025, 1025),
        ),
    ),
    "nonzero": (cases.nonzero(["n"]), sizes("n", *[[n] for n in (4608, 0, 1, 287, 288, 4607)])),
    "replace": (
        cases.scatter_nd("float16", "none"),
        sizes("rows n places", (3, 600, 20), (5, 0, 2), (0, 3, 2), (5, 16, 3), (5, 17, 3)),
    ),
    "add_in_order": (
        cases.scatter_elements("float32", ["n", "rows"], "add", shared=True),
        sizes("rows n places", (3, 300, 5), (0, 40, 2), (5, 9, 3), (5, 33, 40), (2, 90, 1)),
    ),
    "count": (
        cases.scatter_elements("int64", ["rows", "n"], "add"),
        sizes("rows n places", (2, 500, 3), (3, 1, 1), (3, 33, 50)),
    ),
    "suppress": (
        cases.suppress("float32", -0.5),
        sizes("rows n k", (1, 900, 900), (2, 0, 3), (2, 5, 0), (2, 1, 3), (1, 300, 20)),
    ),
}


@pytest.mark.parametrize("name", drawn_or_long(EDGES, 3))
def test_every_size_class(name):
    problem, runs = EDGES[name]
    check(problem, *runs)


@pytest.mark.long
@pytest.mark.skipif(not OCLGRIND.exists(), reason="Oclgrind is not installed")
@pytest.mark.parametrize("name", EDGES)
def test_every_size_class_is_clean(name, tmp_path):
    problem, runs = EDGES[name]
    kiln.compile(problem.module(), target="opencl").save(tmp_path / "model.so")
    for run in runs:
        feed = problem.feed(**run)
        if feed["x0"].size < 10_000:
            complaints, outputs = simulate(tmp_path / "model.so", feed)
            assert complaints == ""
            problem.assert_solved(list(outputs.values()), feed)


@seeds(3)
def test_random_problem(seed):
    choose = Chooser()
    choose.random = random.Random(seed)
    problem, most = cases.random_problem(choose)

    def size(highest):
        """Of any magnitude, and often next to a power of two."""
        exponent = choose.random.uniform(0, np.log2(max(highest, 1)))
        return 2 ** int(exponent) + choose.pick(-1, 0, 1) if choose.chance(0.3) else int(2**exponent)

    def draw(given):
        n = given["n"] if "n" in given else max(size(most), size(most), given.get("k", 0))
        rows = given["rows"] if "rows" in given else size(most // max(n, 1))
        places = max(1, size(min(2 * n, (most // max(rows, 1)) ** 0.5)))
        return {"n": n, "rows": rows, "k": min(n, choose.pick(n, size(n))), "places": places} | given

    first = draw({})
    fixed = {name: value for name, value in first.items() if choose.chance(0.7)}
    if "n" not in fixed and first["rows"] > 8:
        fixed.pop("rows", None)
    check(problem, first, *(draw(fixed) for _ in range(3)), fixed=fixed)


def test_a_running_product_overflows_and_vanishes_where_it_does_in_order():
    """Each row is stretches of one factor. Many stretches leave the range though the product does not."""
    big, small = 2.0**100, 2.0**-100
    rows = [
        [(0, 1), (big, 2000)],
        [(small, 10), (big, 20), (small, 15)],
        [(big, 15), (small, 15)],
        [(small, 15), (-big, 41)],
        [(big, 15), (small, 40), (0, 1)],
        [(-2, 3000), (0, 1)],
        [(small, 15), (1, 4700), (np.inf, 1)],
        [(-np.inf, 1), (small, 2000)],
        [(1, 4700), (np.nan, 1)],
        [(2.0**-1060, 1), (2.0**1000, 2), (2.0**-939, 1)],
    ]
    x = np.ones((2, len(rows), 5000))
    for i, row in enumerate(rows):
        line = np.concatenate([np.full(count, factor, float) for factor, count in row])
        x[0, i, : len(line)], x[1, i, len(x[1, i]) - len(line) :] = line, line
    problem = cases.scan("cum_prod", "float64", [*x.shape[:2], "n"])
    with np.errstate(all="ignore"):
        expected = x.cumprod(-1)
    actual = kiln.compile(problem.module(n=5000), target=GPU)(x)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.long
@pytest.mark.parametrize("name", ["cum_sum", "log_cum_sum_exp", "cum_min", "cum_max"])
def test_infinities_and_nan_reach_the_same_totals(name):
    def make(rng, shape, _):
        rare = rng.choice([np.nan, np.inf, -np.inf, -np.inf], shape)
        return np.where(rng.random(shape) < 0.0004, rare, rng.standard_normal(shape))

    check(cases.scan(name, "float32", [20, "n"], make=make), {"n": 5000}, fixed={"n": 5000})


@pytest.mark.parametrize("n", [3, 40])
def test_an_index_out_of_range_names_its_node(n):
    problem, run = cases.scatter_nd("float32", "none"), {"n": n, "rows": 2, "places": 5}
    model, feed = kiln.compile(problem.module(**run), target=GPU), problem.feed(**run)
    wrong = feed["x1"].copy()
    wrong[1, 1, 1] = 5
    with pytest.raises(kiln.InputError, match=r'node ".+" has an index out of range for an axis of size 5$'):
        model.run(feed | {"x1": wrong})
    problem.assert_solved(model.run(feed), feed)


@pytest.mark.long
@pytest.mark.parametrize(("shape", "attributes"), [((3000,), {}), ((1500, 3), {"axis": 0, "sorted": 0})])
def test_unique(shape, attributes):
    g = Graph()
    x = g.input(shape, make=lambda sizes: g.numbers.integers(-4, 5, sizes).astype(np.float32))
    g.output(g.op("Unique", x, **attributes), *(g.value((0,), "int64") for _ in range(3)))
    g.nodes[-1].output.extend(y.name for y in g.outputs[1:])
    feed = next(g.feeds())
    assert_close(kiln.compile(g.model(), target=GPU).run(feed), reference(g.model())(feed))


# Has each thread count the steps of all its loops, in an argument that is 0 and that it has done with.
COUNTING = "-DQUOTED(x)=#x -Dfor(...)=for(__VA_ARGS__)if(++firstTask=={limit})printf(QUOTED(!));else"


def takes_more_steps(limit, problem, run, folder):
    """Whether any thread of any launch does, with an H100's schedules."""
    kiln.compile(problem.module(**run), target="opencl:sm_90").save(folder / "model.so")
    feed = problem.feed(**run)
    np.savez(folder / "inputs.npz", **feed)
    arguments = "run", folder / "model.so", "-i", folder / "inputs.npz", "-o", folder / "outputs.npz"
    result = run_command(*arguments, POCL_EXTRA_BUILD_FLAGS=COUNTING.format(limit=limit))
    assert result.returncode == 0, result.stderr
    return "!" in result.stdout


LONG_ROWS = {
    "scan": (cases.scan("cum_sum", "float32", ["n"]), {"n": 1 << 20}),
    "scan_across": (cases.scan("cum_sum", "float32", ["n", 3]), {"n": 1 << 18}),
    "nonzero": (cases.nonzero(["n"]), {"n": 1 << 20}),
    "top_of_a_vocabulary": (cases.top("float32", ["n"]), {"n": 150_000, "k": 50}),
    "sort": (cases.top("float32", ["n"]), {"n": 150_000, "k": 150_000}),
    "replace": (cases.scatter_elements("float32", ["n"], "none"), {"n": 100_000, "places": 3}),
    "count": (cases.scatter_elements("int32", ["n"], "add"), {"n": 100_000, "places": 3}),
}
MOST_STEPS = 200


@pytest.mark.parametrize("name", drawn_or_long(LONG_ROWS, 7))
def test_no_thread_goes_through_a_long_row(name, tmp_path):
    assert not takes_more_steps(MOST_STEPS, *LONG_ROWS[name], tmp_path)


def test_a_thread_that_does_is_caught(tmp_path):
    """Floats that meet in one place are added in order."""
    problem = cases.scatter_elements("float32", ["n"], "add")
    assert takes_more_steps(MOST_STEPS, problem, {"n": 10 * MOST_STEPS, "places": 1}, tmp_path)
