"""Generates text with a compiled model. Nothing here needs the compiler, PyTorch or transformers."""

from __future__ import annotations

import itertools
import json
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .._model import Model
from .._model.state import State
from .._support.arguments import integer
from .._support.errors import InputError, warn
from . import prompts
from .choosing import Sampler
from .decoding import Decoding
from .rules import Rules
from .steps import Steps
from .text import Text

_MAX_COUNT = 2**31 - 1
_USUAL_GUESSES = 8
_warned: weakref.WeakSet[Model] = weakref.WeakSet()


def generate(
    model: Model,
    prompt: object,
    *,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    repetition_penalty: float | None = None,
    stop_tokens: Iterable[int | str] | None = None,
    prompt_lookup: bool | int = False,
    raw: bool = False,
    text: bool | None = None,
    language: str | None = None,
    task: str | None = None,
    state: State | None = None,
) -> Iterator[Any]:
    """Streams what a model from `from_transformers` makes of a prompt.

    `prompt` is token ids, a string, a chat as a list of dictionaries, or sound. A string is a user's message
    if the model has a chat template, unless it is `raw`. A string or a chat gives pieces of text, and
    anything else token ids, unless `text` says otherwise.

    The likeliest token is taken unless a `temperature`, `top_k` or `top_p` is given. It ends after one of the
    `stop_tokens`, by default the model's own. `prompt_lookup` guesses tokens from earlier ones, and checks
    them in one run. `language` and `task` are for Whisper. A `state` goes on from the tokens that it holds.
    """
    if not isinstance(model, Model):
        raise InputError(f"generate takes a compiled Model, not {type(model).__name__}")
    settings = json.loads(model.metadata.get("generation", "{}"))
    words = Text(model.metadata, settings)
    sampler = Sampler(temperature, top_k, top_p, seed)
    count = None if max_new_tokens is None else integer(max_new_tokens, "max_new_tokens", 0, _MAX_COUNT)
    if isinstance(prompt_lookup, bool):
        prompt_lookup = _USUAL_GUESSES * prompt_lookup
    guesses = integer(prompt_lookup, "prompt_lookup", 0, 1024)
    stops = _stop_tokens(settings.get("eos_token_id", []) if stop_tokens is None else stop_tokens, words)

    steps = Steps(model, state)
    if guesses and not steps.can_go_back():
        warn("prompt lookup is off, because this model's state cannot be cut back after a wrong guess")
        guesses = 0
    starts = prompts.read(prompt, steps, settings, words, raw=bool(raw), language=language, task=task)
    rules = Rules(settings, stops, repetition_penalty, starts[0].source_tokens())
    _warn_of_unfollowed(model, settings.get("unfollowed", []))
    runs = [Decoding(start, steps, rules, sampler, count, guesses, settings) for start in starts]
    tokens = itertools.chain.from_iterable(runs)
    if not (prompts.is_text(prompt) if text is None else text):
        return (token for token in tokens)
    goes_on = steps.source is None and not prompts.is_chat(prompt, words, bool(raw))
    return words.stream((token for token in tokens if token not in stops), starts[0].tokens * goes_on)


def _warn_of_unfollowed(model: Model, names: list[str]) -> None:
    if names and model not in _warned:
        _warned.add(model)
        warn(
            f"generate does not follow the model's {', '.join(names)}, "
            "so its tokens may differ from those of transformers"
        )


def _stop_tokens(given: object, words: Text) -> frozenset[int]:
    tokens = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return frozenset(
        words.id_of(token) if isinstance(token, str) else integer(token, "a stop token", 0, _MAX_COUNT)
        for token in tokens
    )
