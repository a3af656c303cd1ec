"""The processes of torch.distributed as a group of ranks."""

import ctypes
import datetime
import functools
import os
import secrets
from typing import Any

import torch
import torch.distributed as dist

from . import _abi
from ._errors import InvalidArgumentError
from ._library import Handle, library


class World:
    """This process's rank. What the hosts tell each other goes through a Gloo group of its own."""

    def __init__(self, peer_memory: int) -> None:
        self._gloo = dist.new_group(backend="gloo")
        self._size = dist.get_world_size()
        self._callback = _abi.moe_host_exchange(self._on_exchange)
        link = _abi.moe_host_link(
            name=b"gloo",
            rank=dist.get_rank(),
            size=self._size,
            local_rank=int(os.environ.get("LOCAL_RANK", dist.get_rank())),
            local_size=int(os.environ.get("LOCAL_WORLD_SIZE", self._size)),
            exchange=self._callback,
        )
        options = _abi.moe_group_options(peer_memory=peer_memory)
        self.handle = Handle("group", "moe_group_create", link, options)

    def seed(self) -> int:
        """Collective. A random one, the same on all ranks."""
        mine, seeds = ctypes.c_uint64(secrets.randbits(64)), (ctypes.c_uint64 * self._size)()
        library().moe_group_all_gather(
            self.handle, b"choosing a seed", ctypes.byref(mine), ctypes.sizeof(mine), seeds
        )
        return int(seeds[0])

    def _on_exchange(self, _: int, messages: Any, seconds: float, error: int, room: int) -> int:
        try:
            self._exchange(messages[: self._size], datetime.timedelta(seconds=seconds))
        except Exception as cause:  # It cannot pass through the library.
            text = str(cause).encode()[: room - 1] + b"\0"
            ctypes.memmove(error, text, len(text))
            return 1
        return 0

    def _exchange(self, messages: list[_abi.moe_messages], patience: datetime.timedelta) -> None:
        # Gloo works on copies, since it may go on using them after a failure.
        works, inboxes = [], []
        for peer, message in enumerate(messages):
            if message.send_bytes:
                outbox = torch.empty(message.send_bytes, dtype=torch.uint8, device="cpu")
                ctypes.memmove(outbox.data_ptr(), message.send, message.send_bytes)
                works.append(dist.isend(outbox, peer, self._gloo))
            if message.receive_bytes:
                inbox = torch.empty(message.receive_bytes, dtype=torch.uint8, device="cpu")
                works.append(dist.irecv(inbox, peer, self._gloo))
                inboxes.append((message.receive, inbox))
        for work in filter(None, works):
            work.wait(patience)
        for address, inbox in inboxes:
            ctypes.memmove(address, inbox.data_ptr(), len(inbox))


@functools.cache
def world(peer_memory: int) -> World:
    """Collective at first. It lasts as long as the process, and so outlives every model."""
    if not dist.is_available() or not dist.is_initialized():
        raise InvalidArgumentError("tensor_parallel needs torch.distributed.init_process_group")
    return World(peer_memory)
