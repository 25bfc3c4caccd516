"""What a prompt is for the decoder, and for the encoder if there is one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.arrays import Array
from .._support.errors import InputError
from . import speech
from .steps import Steps
from .text import Text


@dataclass
class Start:
    tokens: list[int]
    source: Array | None = None
    languages: Sequence[int] = ()
    """If there are any, the likeliest of them takes the place of the second token."""

    def source_tokens(self) -> list[int]:
        """The encoder's, or without one the prompt's. Sound has none."""
        if self.source is None:
            return self.tokens
        tokens: list[int] = self.source[0].tolist() if self.source.ndim == 2 else []
        return tokens

    def begin(self, steps: Steps) -> list[int]:
        """The decoder's prompt, of which `steps` may already have been given a part."""
        tokens = list(self.tokens)
        if self.source is not None:
            steps.restart(self.source)
        if self.languages:
            tokens[1] = self.languages[int(steps.feed(tokens[:1])[0, self.languages].argmax())]
        return tokens


def is_text(prompt: object) -> bool:
    return isinstance(prompt, str) or _is_messages(prompt)


def is_chat(prompt: object, words: Text, raw: bool) -> bool:
    return _is_messages(prompt) or (isinstance(prompt, str) and words.has_template and not raw)


def _is_messages(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and all(isinstance(x, Mapping) for x in prompt)


def read(
    prompt: Any,
    steps: Steps,
    settings: Mapping[str, Any],
    words: Text,
    *,
    raw: bool,
    language: str | None,
    task: str | None,
) -> list[Start]:
    """One, except for sound that is longer than the encoder takes."""
    if steps.source is not None and steps.source.name == "input_features":
        tokens, languages = speech.first_tokens(settings, language, task)
        sources = speech.spectrograms(_as_array(prompt), steps.source, settings)
        return [Start(tokens, source, languages) for source in sources]
    if language is not None or task is not None:
        raise InputError("language and task are for a model that takes sound")
    if is_chat(prompt, words, raw):
        if steps.length > 0:
            raise InputError(
                f"a chat starts at its first message, but the state already holds {steps.length} tokens\n"
                "  hint: give all the messages and a new state, or go on with token ids"
            )
        tokens = words.encode_chat(
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
    elif isinstance(prompt, str):
        tokens = words.encode(prompt, special_tokens=steps.length == 0)
    else:
        tokens = _ids(_as_array(prompt))
    if not tokens:
        raise InputError("the prompt has no tokens")
    if min(tokens) < 0 or max(tokens) >= steps.vocabulary:
        wrong = min(tokens) if min(tokens) < 0 else max(tokens)
        raise InputError(
            f"the prompt has the token {wrong}, and the model's are from 0 to {steps.vocabulary - 1}"
        )
    if steps.source is None:
        return [Start(tokens)]
    return [Start([settings["decoder_start_token_id"]], np.array([tokens]))]


def _as_array(prompt: object) -> Array:
    try:
        return np.asarray(prompt)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the prompt is neither text, a chat nor an array: {error}") from None


def _ids(array: Array) -> list[int]:
    if array.size and (array.dtype.kind not in "iu" or array.ndim not in (1, 2)):
        raise InputError(
            f"the prompt must be text, a chat or token ids, not {array.dtype}{list(array.shape)}"
        )
    if array.ndim == 2 and len(array) > 1:
        raise InputError(f"generate takes one prompt, not a batch of {len(array)}")
    tokens: list[int] = array.ravel().tolist()
    return tokens
