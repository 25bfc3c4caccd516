"""What a model's generation settings demand and forbid. They mean what they do in transformers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._support.arrays import Array
from .choosing import real


class Rules:
    """`source` is the encoder's tokens, or without an encoder the prompt's. Sound has none."""

    def __init__(
        self, settings: Mapping[str, Any], stops: frozenset[int], penalty: float | None, source: list[int]
    ) -> None:
        self.stops = stops
        self._source = source
        self._biases = settings.get("sequence_bias", [])
        self._source_penalty = _penalty(
            settings.get("encoder_repetition_penalty", 1), "encoder_repetition_penalty"
        )
        self._penalty = _penalty(
            settings.get("repetition_penalty", 1) if penalty is None else penalty, "repetition_penalty"
        )
        self._unrepeated = settings.get("no_repeat_ngram_size", 0)
        self._uncopied = settings.get("encoder_no_repeat_ngram_size", 0)
        self._bad_words = [
            ids for ids in settings.get("bad_words_ids", []) if len(ids) > 1 or ids[0] not in stops
        ]
        self._stops = np.array(list(stops), np.int64)
        self._least, self._least_new = settings.get("min_length", 0), settings.get("min_new_tokens")
        self._second, self._last = settings.get("forced_bos_token_id"), settings.get("forced_eos_token_id")
        self._makes_finite = settings.get("remove_invalid_values", False)
        self._decay = settings.get("exponential_decay_length_penalty")
        self._never = np.array(settings.get("suppress_tokens", []), np.int64)
        self._not_first = np.array(settings.get("begin_suppress_tokens", []), np.int64)

    def apply(self, logits: Array, tokens: list[int], first: int, end: int) -> None:
        """Changes the logits of what follows `tokens`. The new ones have the places from `first` to `end`."""
        place = len(tokens)
        for (*start, last), bias in self._biases:
            if last < len(logits) and _ends_with(tokens, start):
                logits[last] += np.float32(bias)
        _penalise(logits, self._source, 1 / self._source_penalty)
        _penalise(logits, tokens, self._penalty)
        for text, length in (tokens, self._unrepeated), (self._source, self._uncopied):
            _forbid(logits, _completions(text, tokens, length))
        for *start, last in self._bad_words:
            if _ends_with(tokens, start):
                _forbid(logits, np.array([last]))
        if place < (self._least if self._least_new is None else first + self._least_new):
            _forbid(logits, self._stops)
        for forced, where in (self._second, 1), (self._last, end - 1):
            if forced is not None and place == where:
                logits[:] = -np.inf
                logits[forced] = 0
        if self._makes_finite:
            np.nan_to_num(logits, copy=False)
        if self._decay is not None and (late := place - first - self._decay[0]) > 0:
            _favour(logits, self._stops, self._decay[1], late)
        _forbid(logits, self._never)
        if place == first + (first == 1 and self._second is not None):
            _forbid(logits, self._not_first)


def _penalty(value: object, name: str) -> float:
    return real(value, name, "above 0", 1e-30, 1e30)


def _ends_with(tokens: list[int], end: list[int]) -> bool:
    return tokens[max(len(tokens) - len(end), 0) :] == end


def _known(logits: Array, tokens: Array) -> Array:
    known: Array = tokens[tokens < len(logits)]
    return known


def _forbid(logits: Array, tokens: Array) -> None:
    if len(tokens):
        logits[_known(logits, tokens)] = -np.inf


def _penalise(logits: Array, tokens: Sequence[int], penalty: float) -> None:
    if penalty != 1 and tokens:
        seen = _known(logits, np.array(tokens))
        scores, factor = logits[seen], np.float32(penalty)
        logits[seen] = np.where(scores < 0, scores * factor, scores / factor)


def _favour(logits: Array, tokens: Array, growth: float, steps: int) -> None:
    tokens = _known(logits, tokens)
    tokens = tokens[np.isfinite(logits[tokens]) & (logits[tokens] != 0)]
    with np.errstate(over="ignore"):
        raised = logits[tokens] + np.abs(logits[tokens]) * (np.float64(growth) ** steps - 1)
    highest = np.finfo(np.float32).max
    logits[tokens] = raised.clip(-highest, highest)


def _completions(text: list[int], tokens: list[int], length: int) -> Array:
    """The tokens that would make the last `length` of `tokens` a run that `text` has."""
    if not 0 < length <= min(len(text), len(tokens) + 1):
        return np.empty(0, np.int64)
    runs = np.lib.stride_tricks.sliding_window_view(np.array(text), length)
    completions: Array = runs[(runs[:, :-1] == tokens[len(tokens) - length + 1 :]).all(1), -1]
    return completions
