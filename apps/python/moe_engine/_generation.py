"""The loop that extends one sequence, a token at a time."""

import ctypes
import secrets
from collections.abc import Collection, Iterator
from typing import Literal, TypedDict

from . import _abi
from ._errors import CorruptError, InvalidArgumentError
from ._library import Handle, library
from ._tokenizer import Detokenizer

DEFAULT_MAX_TOKENS = 256


class Options(TypedDict, total=False):
    """The keyword arguments of generation. The same seed gives the same answer."""

    max_tokens: int  # Default 256.
    temperature: float  # Default 0: greedy.
    top_k: int  # Default: all.
    top_p: float  # Default 1.
    seed: int | None  # Default: a random one for each answer.
    stop_tokens: Collection[int]  # Ids, in place of the model's or its chat format's.


def _check(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"unknown option {min(unknown)!r}, expected one of {known}")
    if options.get("max_tokens", 1) < 1:
        raise InvalidArgumentError(f"max_tokens is {options['max_tokens']}, expected at least 1")
    # The library would take 0 for its default.
    if options.get("top_p") == 0:
        raise InvalidArgumentError("top_p is 0, expected above 0 and at most 1")


def _tokens(context: Handle, prompt: list[int], options: Options) -> Iterator[int]:
    chosen = ctypes.c_int32()
    buffers = _abi.moe_step_buffers(next_tokens=ctypes.pointer(chosen), next_token_count=1)
    sampling = {name: options.get(name, 0) for name in ("temperature", "top_k", "top_p")}
    seed = options.get("seed")
    extension = _abi.moe_extension(seed=secrets.randbits(64) if seed is None else seed, **sampling)
    fresh = prompt
    while True:
        extension.tokens = (ctypes.c_int32 * len(fresh))(*fresh)
        extension.token_count = len(fresh)
        library().moe_context_step(context, extension, 1, buffers)
        if chosen.value == _abi.MOE_TOKEN_NOT_FINITE:
            raise CorruptError("the logits are not finite: damaged weights, or an overflow")
        fresh = [chosen.value]
        yield chosen.value


class Generation:
    """An answer. Iterating over it computes what is still missing, and yields that text in pieces.

    It has a KV cache of its own until it ends or is dropped, and belongs to one thread at a time.
    """

    ids: list[int]
    """The new tokens so far. A stop token is the last of them."""
    text: str
    """Their text, without a stop token's. Empty if the model has no tokenizer."""
    reasoning: str
    """What a chat format with channels keeps apart from the text."""
    finish: Literal["stop", "length", "context"] | None
    """What ended it: a stop token, max_tokens or the model's context length. None until then."""

    def __init__(
        self,
        model: Handle,
        context_length: int,
        prompt: list[int],
        detokenizer: Detokenizer | None,
        options: Options,
    ) -> None:
        _check(options)
        if not 0 < len(prompt) < context_length:
            raise InvalidArgumentError(
                f"the prompt has {len(prompt)} tokens, expected 1 to {context_length - 1}"
            )
        self.ids, self.text, self.reasoning, self.finish = [], "", "", None
        self._detokenizer = detokenizer
        self._stop_tokens = frozenset(options.get("stop_tokens", ()))
        self._max_tokens = options.get("max_tokens", DEFAULT_MAX_TOKENS)
        self._room = context_length - len(prompt)
        sizes = _abi.moe_context_options(max_length=len(prompt) + min(self._max_tokens, self._room))
        self._tokens = _tokens(
            Handle("context", "moe_context_create", model, sizes), prompt, options
        )

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> str:
        while self.finish is None:
            if piece := self._append(next(self._tokens)):
                self.text += piece
                return piece
        raise StopIteration

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Generation(text={self.text!r}, ids={self.ids}, finish={self.finish!r})"

    def _append(self, token: int) -> str:
        self.ids.append(token)
        if token in self._stop_tokens:
            self.finish = "stop"
        elif len(self.ids) == self._max_tokens:
            self.finish = "length"
        elif len(self.ids) == self._room:
            self.finish = "context"
        if self.finish:
            self._tokens = iter(())  # Frees the context.
        if self._detokenizer is None:
            return ""
        piece = ""
        if self.finish != "stop":
            piece += self._detokenizer.push(token)
            self.reasoning += self._detokenizer.reasoning()
        if self.finish:
            piece += self._detokenizer.finish()
            self.reasoning += self._detokenizer.reasoning()
        return piece
