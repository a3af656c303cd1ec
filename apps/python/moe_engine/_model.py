"""A language model on a device."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, SupportsIndex, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _abi
from ._errors import InvalidArgumentError, NotFoundError, UnsupportedError
from ._generation import Generation, Options
from ._library import Handle, c_int32s, c_string, library
from ._tokenizer import Detokenizer, Message, ReasoningEffort, Tokenizer

_PEER_MEMORY = {
    "auto": _abi.MOE_PEER_MEMORY_AUTO,
    "on": _abi.MOE_PEER_MEMORY_ON,
    "off": _abi.MOE_PEER_MEMORY_OFF,
}
_DTYPES = {"bf16": _abi.MOE_BF16, "f32": _abi.MOE_F32}


@dataclass(frozen=True)
class ModelInfo:
    """What a checkpoint says of itself. `experts` and `top_k` are 0 where its layers differ."""

    family: str
    parameters: int
    vocabulary: int
    context_length: int
    moe_layers: int
    experts: int
    top_k: int
    stop_tokens: tuple[int, ...]


def _describe(checkpoint: Handle) -> ModelInfo:
    info = _abi.moe_checkpoint_info()
    library().moe_checkpoint_get_info(checkpoint, info)
    return ModelInfo(
        family=info.family.decode(),
        parameters=info.parameters,
        vocabulary=info.vocabulary,
        context_length=info.context_length,
        moe_layers=info.moe_layers,
        experts=info.experts,
        top_k=info.top_k,
        stop_tokens=tuple(info.stop_tokens[: info.stop_token_count]),
    )


def _completed(generation: Generation) -> Generation:
    for _ in generation:
        pass
    return generation


class Model:
    """A language model's weights on a device, freed with its last reference.

    It is immutable, so any number of threads may generate with it at once. With
    `tensor_parallel`, one thread in each process does, and all processes make the same calls.
    """

    info: ModelInfo
    device: str
    """Either "cpu" or "cuda"."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        dtype: Literal["bf16", "f32"] = "bf16",
        kernels: str = "auto",
        threads: int = 0,
        tensor_parallel: int = 1,
        peer_memory: Literal["auto", "on", "off"] = "auto",
    ) -> None:
        """Loads a .moe file or a Hugging Face folder. The options are those of moe_target.

        With a `tensor_parallel` above 1, the ranks are the processes of torch.distributed, and
        `peer_memory` is that of moe_group_options.
        """
        if c_int32s("tensor_parallel", [tensor_parallel])[0] < 1:
            raise InvalidArgumentError(f"tensor_parallel is {tensor_parallel}, expected at least 1")
        if dtype not in _DTYPES:
            raise InvalidArgumentError(f"dtype is {dtype!r}, expected 'bf16' or 'f32'")
        if peer_memory not in _PEER_MEMORY:
            raise InvalidArgumentError(
                f"peer_memory is {peer_memory!r}, expected 'auto', 'on' or 'off'"
            )
        target = _abi.moe_target(
            device=c_string("device", device),
            kernels=c_string("kernels", kernels),
            dtype=_DTYPES[dtype],
            threads=c_int32s("threads", [threads])[0],
            tensor_parallel=tensor_parallel,
        )
        self._world = None
        if tensor_parallel > 1:
            from ._ranks import world  # Only this needs PyTorch.

            self._world = world(_PEER_MEMORY[peer_memory])
            target.group = self._world.handle._as_parameter_
        self._checkpoint = Handle("checkpoint", "moe_checkpoint_open", c_string("the path", path))
        self.info = _describe(self._checkpoint)
        if self.info.vocabulary == 0:
            raise UnsupportedError(f"{path} is not a language model")
        self._handle = Handle("model", "moe_model_load", self._checkpoint, target, None, None)
        self.device = library().moe_model_device_kind(self._handle).decode()

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        """Raises NotFoundError if the model has none."""
        return Tokenizer(self._checkpoint)

    def generate(
        self, prompt: str | Iterable[SupportsIndex], **options: Unpack[Options]
    ) -> Generation:
        """Continues a text, or token ids, to the end."""
        return _completed(self.stream(prompt, **options))

    def stream(
        self, prompt: str | Iterable[SupportsIndex], **options: Unpack[Options]
    ) -> Generation:
        """As `generate`, but computes as the caller iterates over the result."""
        if isinstance(prompt, bytes | bytearray) or not isinstance(prompt, Iterable):
            raise TypeError(f"the prompt is {type(prompt).__name__}, expected str or token ids")
        ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        detokenizer = None
        with contextlib.suppress(NotFoundError, UnsupportedError):  # Ids need no tokenizer.
            detokenizer = Detokenizer(self.tokenizer, continues_text=True)
        options["stop_tokens"] = self._stop_tokens(options, self.info.stop_tokens)
        return self._start(c_int32s("token id", ids), detokenizer, options)

    def chat(
        self,
        messages: Sequence[Message],
        *,
        reasoning_effort: ReasoningEffort | None = None,
        **options: Unpack[Options],
    ) -> Generation:
        """The assistant's next turn."""
        return _completed(self.stream_chat(messages, reasoning_effort=reasoning_effort, **options))

    def stream_chat(
        self,
        messages: Sequence[Message],
        *,
        reasoning_effort: ReasoningEffort | None = None,
        **options: Unpack[Options],
    ) -> Generation:
        """As `chat`, but computes as the caller iterates over the result."""
        ids = self.tokenizer.encode_chat(messages, reasoning_effort=reasoning_effort)
        options["stop_tokens"] = self._stop_tokens(options, self.tokenizer.chat_stop_tokens())
        reader = Detokenizer(self.tokenizer, continues_text=False, reply=True)
        return self._start(ids, reader, options)

    def logits(self, ids: ArrayLike) -> NDArray[np.float32]:
        """Of every position: ids [length] or [batch, length] give [..., length, vocabulary]."""
        given = np.asarray(ids)
        if given.dtype.kind not in "iu" or given.ndim not in (1, 2):
            raise InvalidArgumentError(
                f"ids are {given.dtype}{list(given.shape)}, "
                "expected integers [length] or [batch, length]"
            )
        rows = np.require(np.atleast_2d(given), np.int64, ["C", "A"])
        view = _abi.DLTensor(
            rows.ctypes.data,
            _abi.DLDevice(_abi.kDLCPU, 0),
            2,
            _abi.DLDataType(_abi.kDLInt, 64, 1),
            (ctypes.c_int64 * 2)(*rows.shape),
        )
        named = _abi.moe_named_tensor(b"input_ids", view)
        results = Handle("tensors", "moe_model_run", self._handle, named, 1, 0)
        tensors = library().moe_tensors_data(results)[: library().moe_tensors_count(results)]
        found = next(result.tensor for result in tensors if result.name == b"logits")
        logits = np.empty((*given.shape, self.info.vocabulary), np.float32)
        ctypes.memmove(logits.ctypes.data, found.data + found.byte_offset, logits.nbytes)
        return logits

    def _stop_tokens(self, options: Options, default: Sequence[int]) -> Sequence[int]:
        if "stop_tokens" not in options:
            return default
        ids = c_int32s("stop token id", options["stop_tokens"])
        for token in ids:
            if not 0 <= token < self.info.vocabulary:
                raise InvalidArgumentError(
                    f"stop token id {token} is outside the vocabulary, "
                    f"expected 0 to {self.info.vocabulary - 1}"
                )
        return ids

    def _start(self, ids: list[int], text: Detokenizer | None, options: Options) -> Generation:
        if self._world is not None and options.get("seed") is None:
            options["seed"] = self._world.seed()
        return Generation(self._handle, self.info.context_length, ids, text, options)
