"""The loop from a prompt to its last token."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._support.errors import InputError, warn
from .choosing import Sampler
from .prompts import Start
from .rules import Rules
from .steps import Steps

# For a model without a limit, which might never give a stop token.
_MOST_WITHOUT_LIMIT = 4096
# How many of the last tokens must have occurred before, for what followed them to be worth a guess.
_MATCHED_LENGTHS = 3, 2


class Decoding:
    """When it ends or is closed, the state holds all tokens before the last that it gave."""

    def __init__(
        self,
        start: Start,
        steps: Steps,
        rules: Rules,
        sampler: Sampler,
        count: int | None,
        guesses: int,
        settings: Mapping[str, Any],
    ) -> None:
        self._start, self._steps, self._rules, self._sampler = start, steps, rules, sampler
        self._guesses, self._asked = guesses, count
        self._held = steps.length
        self._limit = settings.get("max_length")
        total = self._held + len(start.tokens)
        if self._limit is not None and total > self._limit:
            held = f", with the state's {self._held}," * (self._held > 0)
            raise InputError(f"the prompt has{held} {total} tokens, and the model's limit is {self._limit}")
        self._count = _MOST_WITHOUT_LIMIT if count is None else count
        if self._limit is not None:
            room = self._limit - total + 1
            self._count = room if count is None else min(count, room)

    def __iter__(self) -> Iterator[int]:
        if self._count == 0:
            return
        tokens = self._start.begin(self._steps)
        first = shown = len(tokens)
        end, lookup = first + self._count, _Lookup()
        try:
            while shown < end:
                self._extend(tokens, lookup.guess(tokens, min(self._guesses, end - shown - 1)), first, end)
                while shown < len(tokens):
                    shown += 1
                    yield tokens[shown - 1]
                if tokens[-1] in self._rules.stops:
                    return
        finally:
            # The reader may leave before it has seen all of a run's tokens, and a prompt may fail halfway.
            self._steps.truncate(self._held + (shown - 1 if shown > first else 0))
        if self._count != self._asked:
            warn(f"generation ended after {self._count} tokens, at the limit, and not at a stop token")

    def _extend(self, tokens: list[int], guessed: list[int], first: int, end: int) -> None:
        """Adds the next token, and one more for each guess that proves right."""
        steps = self._steps
        rows = steps.feed(tokens[steps.length - self._held :] + guessed, 1 + len(guessed))
        for logits, guess in zip(rows, [*guessed, None], strict=True):
            self._rules.apply(logits, tokens, first, end)
            tokens.append(self._sampler.choose(logits))
            if tokens[-1] != guess or guess in self._rules.stops:
                break
        steps.truncate(self._held + len(tokens) - 1)


class _Lookup:
    """Guesses that the text goes on as it did when its last tokens last occurred."""

    def __init__(self) -> None:
        self._ends: dict[tuple[int, ...], int] = {}
        self._read = 0

    def guess(self, tokens: list[int], count: int) -> list[int]:
        if count <= 0:
            return []
        for end in range(self._read, len(tokens)):
            for length in _MATCHED_LENGTHS:
                if end >= length:
                    self._ends[tuple(tokens[end - length : end])] = end
        self._read = len(tokens)
        for length in _MATCHED_LENGTHS:
            if found := self._ends.get(tuple(tokens[-length:])):
                # Past the end of the text, what was guessed is the text.
                return [tokens[found + place % (len(tokens) - found)] for place in range(count)]
        return []
