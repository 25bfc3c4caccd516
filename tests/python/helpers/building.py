"""Builds a module around a Python function, and compares it with an oracle."""

import numpy as np

import tensorkiln as kiln
from helpers.onnx_models import assert_matches


def as_list(results):
    if not isinstance(results, tuple | list):
        return [results]
    return [leaf for result in results for leaf in as_list(result)]


def build(function, *arrays, symbolic=False):
    """`function` takes the builder and an input like each array. `symbolic` names all sizes but 1."""
    builder = kiln.Builder()
    shapes = [[f"n{size}" if symbolic and size != 1 else size for size in x.shape] for x in arrays]
    inputs = [builder.input(f"x{i}", x.dtype, shapes[i]) for i, x in enumerate(arrays)]
    return builder.finish(function(builder, *inputs))


def interpret(module, *arrays):
    names = [parameter.name for parameter in module.main.parameters]
    return kiln.interpret(module, dict(zip(names, arrays, strict=True)))


def check(module, oracle, *runs):
    """The evaluator and the compiled model both give what `oracle` does, for each tuple of inputs."""
    model = kiln.compile(module)
    for arrays in runs:
        expected = as_list(oracle(*arrays))
        assert_matches(interpret(module, *arrays), expected, "evaluated")
        assert_matches(as_list(model(*arrays)), expected, "compiled")


def noise(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)
