"""Random PyTorch programs of views, writes and graph breaks. As a script, it takes FIRST and COUNT."""

import random
import sys

import torch

from helpers.torch_checks import assert_same, register_entry_point

VIEWS = [
    "{x}.transpose(0, -1)",
    "{x}[1:]",
    "{x}[..., ::2]",
    "{x}[..., 1]",
    "{x}[-1]",
    "{x}[None]",
    "{x}.view(-1)",
    "{x}.reshape(-1, 2)",
    "{x}.flatten()",
    "{x}.diagonal()",
    "{x}.narrow(-1, 1, 2)",
    "{x}.chunk(2, -1)[1]",
    "{x}.unbind(0)[1]",
    "{x}.unfold(-1, 2, 2)",
    "{x}.squeeze()",
    "{x}.contiguous()",
    "{x}.detach()",
    "{x}.to(torch.float32)",
]
RESULTS = [
    "{x} * 2",
    "{x} + {y}",
    "{x}.sin()",
    "{x}.clone()",
    "{x}.cumsum(-1)",
    "{x}.softmax(0)",
    "{x} @ {y}.mT",
    "{x}.sum(-1, keepdim=True).expand_as({x}) - {x}",
    "torch.cat([{x}, {y}])",
    "{x}.roll(0, 0)",
    "{x}.repeat([1] * {x}.dim())",
    "({x}.abs() + 1).digamma()",
    "{x} * torch.rand_like({x})",
]
WRITES = [
    "{x}.add_(1)",
    "{x}.mul_({y}.cos())",
    "{x}.clamp_(-0.5, 0.5)",
    "{x}.copy_({y} * 3)",
    "{x}.zero_()",
    "{x}.relu_()",
    "{x}[0] = 7",
    "{x}[..., ::2] -= {y}.mean()",
    "{x}[torch.tensor([1, 0])] += 2",
    "{x}.masked_fill_({y} > 0.1, -1)",
    "torch.neg({x} + 1, out={x})",
]
BREAKS = ["torch._dynamo.graph_break()", "if {x}.abs().sum() > -1: {y}.mul_(-1)"]


def make_inputs(seed, with_gradients, rows=4):
    """Gives the arguments, and the tensors that own their memory."""
    generator = torch.Generator().manual_seed(seed)
    owners = [torch.randn(size, generator=generator) for size in ((rows, 6), (6, rows), (rows + 2, 12))]
    leaves = [owner.requires_grad_(with_gradients) for owner in owners]
    a, b, c = (leaf.clone() for leaf in leaves) if with_gradients else leaves
    return (a, b.t(), c[1:-1, 3:9] if seed % 2 else c[2:].view(-1, 6)[:rows]), (a, b, c), leaves


def define(lines):
    names = {"torch": torch}
    exec("def program(v0, v1, v2):\n" + "".join(f"    {line}\n" for line in lines), names)
    return names["program"]


def observe(program, seed, with_gradients, rows=4):
    """All that a caller can see: values, strides, gradients, and where a later write to each result shows."""
    arguments, owners, leaves = make_inputs(seed, with_gradients, rows)
    torch.manual_seed(seed)
    results = program(*arguments)
    tensors = [*results, *owners]
    seen = [tensor.detach().clone() for tensor in tensors]
    seen += [
        torch.tensor([step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1])
        for x in results
    ]
    if with_gradients:
        loss = sum(x.sin().sum() for x in tensors if x.requires_grad)
        seen += torch.autograd.grad(loss, leaves, materialize_grads=True)
    for number, result in enumerate(results):
        result.detach().fill_(number + 100)
        seen += [tensor.detach() == number + 100 for tensor in tensors]
    return seen


def generate(seed, with_gradients):
    """Each line is kept only if eager PyTorch runs the program with it."""
    rng, lines, count = random.Random(seed), [], 3
    length = rng.randint(4, 10)
    while len(lines) < length:
        kind = rng.choices([VIEWS, RESULTS, WRITES, BREAKS], [4, 3, 4, 1.5])[0]
        x, y = (f"v{max(rng.randrange(count), rng.randrange(count))}" for _ in range(2))
        defines = kind is VIEWS or kind is RESULTS
        line = f"v{count} = " * defines + rng.choice(kind).format(x=x, y=y)
        everything = ", ".join(f"v{i}" for i in range(count + defines))
        try:
            for rows in 4, 6:
                observe(define([*lines, line, f"return {everything}"]), seed, with_gradients, rows)
        except (RuntimeError, IndexError):
            continue
        lines.append(line)
        count += defines
    returned = {count - 1, *rng.sample(range(count), 2)}
    return [*lines, f"return {', '.join(f'v{i}' for i in sorted(returned))},"]


def check(seed, backend="tensorkiln"):
    """A third of the programs take gradients, and a quarter have dynamic sizes."""
    with_gradients, dynamic = seed % 3 == 0, seed % 4 == 1
    lines = generate(seed, with_gradients)
    program = define(lines)
    torch.compiler.reset()
    compiled = torch.compile(program, backend=backend, dynamic=dynamic)
    for rows in (4, 6) if dynamic else (4,):
        expected = observe(program, seed, with_gradients, rows)
        assert_same(observe(compiled, seed, with_gradients, rows), expected, "\n".join(lines))


def failure(seed, backend):
    try:
        check(seed, backend)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:1500]
    return None


if __name__ == "__main__":
    register_entry_point()
    first, count = map(int, sys.argv[1:])
    ours = 0
    for seed in range(first, first + count):
        if problem := failure(seed, "tensorkiln"):
            is_pytorchs = failure(seed, "aot_eager") is not None
            ours += not is_pytorchs
            print(f"seed {seed}{', as with backend=aot_eager' * is_pytorchs}: {problem}\n", flush=True)
    print(f"{ours} of {count} programs fail with this back end alone")
    sys.exit(ours > 0)
