"""State that stays on the device, against the whole text in one run without a cache."""

import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn, randn

import tensorkiln as kiln

from . import decoder
from .setting import FLOATS, Checks, Setting, on_host


class _Text:
    """A state, and the tokens that it should hold."""

    def __init__(self, net: decoder.Decoder, model: kiln.Model, setting: Setting) -> None:
        self.net, self.model, self.setting = net, model, setting
        self.state, self.ids = model.new_state(), torch.zeros(1, 0, dtype=torch.int64)

    def feed(self, lengths: Sequence[int]) -> float:
        pieces = [torch.randint(self.net.shape.vocabulary, (1, length)) for length in lengths]
        logits = [on_host(self.model(ids, state=self.state))[0] for ids in self.setting.place(pieces)]
        pieces[0] = torch.cat([self.ids, pieces[0]], 1)
        self.ids = torch.cat(pieces, 1)
        return self.setting.expect(logits, decoder.expected_logits(self.net, pieces))


def _start(setting: Setting, shape: decoder.Shape) -> _Text:
    net = decoder.build(shape).to(setting.dtype)
    return _Text(net, decoder.compile_with_state(net, setting), setting)


def _growing(shape: decoder.Shape, setting: Setting) -> float:
    """The cache runs out of room several times, both in single steps and in a long piece."""
    return _start(setting, shape).feed([7, *70 * [1], 5, 200, 1, 1])


def _going_back(setting: Setting) -> None:
    text = _start(setting, decoder.ODD)
    text.feed([20, 1, 1])
    other = _Text(text.net, text.model, setting)
    other.state, other.ids = text.state.copy(), text.ids
    text.state.truncate(9)
    text.ids = text.ids[:, :9]
    for each in 2 * [text, other]:
        each.feed([1, 3, 1])

    try:
        text.model(*setting.place([torch.tensor([[1, 1 << 40]])]), state=text.state)
    except kiln.InputError:
        text.feed([1])
    else:
        raise AssertionError("a token out of range was taken")

    other.state.reset()
    for name in text.state.keys():  # noqa: SIM118
        other.state[name] = text.state[name]
    other.ids = text.ids
    other.feed([1, 1])
    text.model, text.state = pickle.loads(pickle.dumps((text.model, text.state)))
    text.feed([1, 2])


def _side_by_side(setting: Setting) -> float:
    first = _start(setting, decoder.ODD)

    def work(prompt: int) -> float:
        with torch.cuda.stream(torch.cuda.Stream() if setting.device == "cuda" else None):
            return _Text(first.net, first.model, setting).feed([prompt, *12 * [1]])

    with ThreadPoolExecutor(4) as pool:
        return max(pool.map(work, [3, 17, 17, 64, 1, 30]))


def _of_fixed_size(setting: Setting) -> float:
    """Each step scatters into the cache, and counts in another piece."""
    net = decoder.build(decoder.ODD).to(setting.dtype)
    pieces = torch.randint(net.shape.vocabulary, (1, 19)).split(1, 1)
    model = setting.compile(decoder.StaticCache(net, 19), [pieces[0].clone()])
    state = model.new_state()
    logits = [on_host(model(ids, state=state))[0] for ids in setting.place(pieces)]
    return setting.expect(logits, decoder.expected_logits(net, pieces))


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(53, 53).requires_grad_(False)
        self.register_buffer("memory", randn(3, 53))

    def forward(self, x: Tensor) -> Tensor:
        self.memory: Tensor = torch.tanh(self.mix(self.memory) + x)
        return self.memory.sum(0)


def _swapped(setting: Setting) -> float:
    net, inputs = _Recurrent(), [randn(3, 53) for _ in range(12)]
    model = setting.compile(net, inputs[:1])
    state = model.new_state()
    outputs = [model(x, state=state) for x in setting.place(inputs)]
    net.double()
    return setting.expect(on_host(outputs), [net(x.double()) for x in inputs])


def _generation(setting: Setting) -> float:
    """Each token must be the likeliest in float64, or so near to it that rounding decides."""
    text, prompt = _start(setting, decoder.SMALL), torch.randint(512, (33,)).tolist()
    tokens = list(kiln.generate(text.model, prompt, max_new_tokens=40))
    pieces = torch.tensor([prompt + tokens[:-1]]).split([33, *39 * [1]], 1)
    logits = torch.cat(decoder.expected_logits(text.net, pieces))
    return setting.expect([logits[range(40), tokens]], [logits.amax(1)])


CHECKS: Checks = {
    "state_decoder": (partial(_growing, decoder.SMALL), [*FLOATS, "tf32"]),
    "state_decoder_odd": (partial(_growing, decoder.ODD), ["float32", "float16"]),
    "state_going_back": (_going_back, ["float32"]),
    "state_side_by_side": (_side_by_side, ["float32"]),
    "state_of_fixed_size": (_of_fixed_size, ["float32", "float16"]),
    "state_swapped": (_swapped, ["float32"]),
    "state_generation": (_generation, ["float16", "float32"]),
}
