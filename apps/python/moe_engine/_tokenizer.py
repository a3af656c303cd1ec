"""Text to token ids and back."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, SupportsIndex, TypedDict

from . import _abi
from ._errors import InvalidArgumentError
from ._library import Handle, c_int32s, c_string, library

_MESSAGE_FORM = "{'role': 'user', 'content': '...'}"

ReasoningEffort = Literal["low", "medium", "high"]


class Message(TypedDict):
    """One turn of a conversation. The role is "system", "user" or "assistant".

    gpt-oss also takes "developer". An assistant's content may be None, which counts as empty.
    """

    role: str
    content: str | None


def _checked_text(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} is {type(text).__name__}, expected str")
    return text


def _c_message(what: str, message: object) -> _abi.moe_message:
    if not isinstance(message, Mapping):
        raise TypeError(f"{what} is {type(message).__name__}, expected {_MESSAGE_FORM}")
    for key in ("role", "content"):
        if key not in message:
            raise InvalidArgumentError(f"{what} has no {key!r}, expected {_MESSAGE_FORM}")
    role = _checked_text(f"{what}['role']", message["role"])
    text = "" if role == "assistant" and message["content"] is None else message["content"]
    content = _checked_text(f"{what}['content']", text).encode()
    return _abi.moe_message(c_string("a role", role), content, len(content))


def _ids(make: str, *arguments: object) -> list[int]:
    buffer = Handle("buffer", make, *arguments)
    data = ctypes.string_at(library().moe_buffer_data(buffer), library().moe_buffer_bytes(buffer))
    return list(memoryview(data).cast("i"))


class Detokenizer:
    """Turns one stream of ids into whole characters."""

    def __init__(self, tokenizer: "Tokenizer", continues_text: bool, reply: bool = False) -> None:
        if reply:
            make, flags = "moe_detokenizer_create_for_reply", []
        else:
            make, flags = "moe_detokenizer_create", [continues_text]
        self._handle = Handle("detokenizer", make, tokenizer._handle, *flags)

    def push(self, token: int) -> str:
        return self._text("moe_detokenizer_push", token)

    def finish(self) -> str:
        return self._text("moe_detokenizer_finish")

    def reasoning(self) -> str:
        """What the last push or finish kept out of a reply's text."""
        return self._text("moe_detokenizer_reasoning")

    def _text(self, function: str, *arguments: int) -> str:
        text, size = ctypes.c_void_p(), ctypes.c_size_t()
        getattr(library(), function)(self._handle, *arguments, text, size)
        return ctypes.string_at(text, size.value).decode()


class Tokenizer:
    """A model's tokenizer and chat format, from `Model.tokenizer`. Any thread may use it."""

    def __init__(self, checkpoint: Handle) -> None:
        self._handle = Handle("tokenizer", "moe_tokenizer_create", checkpoint)

    def encode(
        self, text: str, *, add_special: bool = True, parse_special: bool = False
    ) -> list[int]:
        """`add_special` adds what the model expects around a text, such as a start token.

        With `parse_special` a special token's text becomes that token: never for users' text.
        """
        flags = add_special * _abi.MOE_ADD_SPECIAL | parse_special * _abi.MOE_PARSE_SPECIAL
        data = _checked_text("the text", text).encode()
        return _ids("moe_tokenizer_encode", self._handle, data, len(data), flags)

    def encode_chat(
        self, messages: Sequence[Message], *, reasoning_effort: ReasoningEffort | None = None
    ) -> list[int]:
        """Up to where the assistant speaks. No message's text becomes a control token.

        A `reasoning_effort` raises UnsupportedError unless the format has one, as gpt-oss's does.
        """
        if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
            raise TypeError(f"messages is {type(messages).__name__}, expected [{_MESSAGE_FORM}]")
        array = (_abi.moe_message * len(messages))()
        for index, message in enumerate(messages):
            array[index] = _c_message(f"messages[{index}]", message)
        effort = None
        if reasoning_effort is not None:
            effort = c_string(
                "reasoning_effort", _checked_text("reasoning_effort", reasoning_effort)
            )
        return _ids(
            "moe_tokenizer_encode_chat_with_effort", self._handle, array, len(array), effort
        )

    def chat_stop_tokens(self) -> list[int]:
        """The ids that end the assistant's turn."""
        return _ids("moe_tokenizer_chat_stop_tokens", self._handle)

    def decode(self, ids: Iterable[SupportsIndex]) -> str:
        """The text of these ids."""
        text = Detokenizer(self, continues_text=False)
        return "".join(map(text.push, c_int32s("token id", ids))) + text.finish()
