"""Makes a recipe that fails as small as it can be, and writes it out."""

from dataclasses import replace

import numpy as np

import tensorkiln as kiln

from .compare import check
from .recipe import Input, Step


def shrink(recipe, failure, target="cpu", **options):
    """A smaller recipe that fails for the same subject, and its failure."""
    while True:
        for candidate in _smaller(recipe):
            try:
                found = check(candidate, target, [failure.subject], **options)
            except kiln.ModelError:
                continue
            if found and ("Error:" in found.message) == ("Error:" in failure.message):
                recipe, failure = candidate, found
                break
        else:
            return recipe, failure


def report(recipe, failure, folder):
    """Writes the graph as text and the inputs of each run, and gives a description."""
    folder.mkdir(parents=True, exist_ok=True)
    module = recipe.module()
    module.save(folder / "graph.kiln")
    (folder / "failure.txt").write_text(f"{failure}\n")
    for run in range(recipe.runs):
        np.savez(folder / f"inputs{run}.npz", **recipe.feed(run))
    return f"{failure}\n{module!r}written to {folder}"


def _smaller(recipe):
    places, outputs = recipe.needed(), recipe.outputs
    for place in places:
        if (place,) != outputs:
            yield replace(recipe, outputs=(place,))
    for dropped in outputs if len(outputs) > 2 else ():
        yield replace(recipe, outputs=tuple(place for place in outputs if place != dropped))
    for run in range(recipe.runs):
        if any(isinstance(step, Input) and step.shape != step.arrays[run].shape for step in recipe.steps):
            yield _with_sizes_of(recipe, run)
    for place in reversed(places):
        if isinstance(recipe.steps[place], Step) and recipe.steps[place].operands:
            yield from _with_leaf(recipe, place)
    for place in places:
        step = recipe.steps[place]
        if isinstance(step, Input) and any((x != 1).any() for x in step.arrays):
            yield _with_step(recipe, place, step._replace(arrays=tuple(map(np.ones_like, step.arrays))))


def _with_step(recipe, place, step):
    return replace(recipe, steps=(*recipe.steps[:place], step, *recipe.steps[place + 1 :]))


def _with_sizes_of(recipe, run):
    def fix(step):
        return Input(step.arrays[run].shape, step.arrays[run : run + 1]) if isinstance(step, Input) else step

    return replace(recipe, steps=tuple(map(fix, recipe.steps)), runs=1)


def _with_leaf(recipe, place):
    """In place of a step, an input or a constant that holds its result."""
    part = replace(recipe, outputs=(place,))
    try:
        module = part.module()
        arrays = tuple(kiln.interpret(module, part.feed(run))[0] for run in range(recipe.runs))
    except kiln.Error:
        return
    named = {size for x in module.main.parameters for size in x.shape if isinstance(size, kiln.Symbolic)}
    shape = [
        size if isinstance(size, int) else str(size) if size in named else f"size{place}_{axis}"
        for axis, size in enumerate(module.main.results[0].shape)
    ]
    yield _with_step(recipe, place, Input(tuple(shape), arrays))
    if recipe.runs == 1:
        yield _with_step(recipe, place, Step(lambda builder: builder.constant(arrays[0])))
