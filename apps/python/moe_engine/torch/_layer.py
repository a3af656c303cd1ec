"""moe_layer's calls on PyTorch's tensors, memory and current stream."""

import ctypes
import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .. import _abi
from .._library import Handle, library

DTYPES = {torch.bfloat16: _abi.MOE_BF16, torch.float32: _abi.MOE_F32}
_DLPACK_TYPES = {
    torch.bfloat16: _abi.DLDataType(_abi.kDLBfloat, 16, 1),
    torch.float32: _abi.DLDataType(_abi.kDLFloat, 32, 1),
    torch.int32: _abi.DLDataType(_abi.kDLInt, 32, 1),
}
_TENSOR_ALIGNMENT = 16
# The library rounds the start of its saved memory, and each part's size, up to a divisor of this.
_SAVED_ALIGNMENT = 512


class Operands(NamedTuple):
    """The arguments of every op. `routing` is the router, or with ids their weights."""

    x: Tensor
    routing: Tensor
    w_in: Tensor
    w_out: Tensor
    ids: Tensor | None
    top_k: int
    sigmoid: bool
    renormalise: bool
    scale: float


class Layer:
    """A moe_layer holds plans and no weights, so one serves every layer of its shape."""

    def __init__(self, device: torch.device, dtype: torch.dtype, threads: int, **options: float):
        target = _target(device, dtype, threads)
        planned = _abi.moe_layer_options(trains=1, **options)
        self._handle = Handle("layer", "moe_layer_create", planned, target)
        self._device = device
        self._routing = "expert_weights" if options["caller_routes"] else "router"

    def forward(self, operands: Operands, saves: bool) -> tuple[Tensor, Tensor | None]:
        """Returns y, and if asked, what backward needs."""
        tokens = operands.x.shape[0]
        y = operands.x.new_empty(operands.x.shape)
        saved = None
        if saves:
            size = ctypes.c_size_t(self._training_bytes(tokens)[0])
            saved = self._aligned_bytes(self.saved_bytes(tokens))
        else:
            size = ctypes.c_size_t()
            library().moe_layer_workspace_bytes(self._handle, tokens, size)
        call = self._call(operands, size.value, saved)
        call.y = _view(y)
        library().moe_layer_forward(self._handle, call)
        return y, saved

    def backward(self, operands: Operands, saved: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
        """Returns the gradients of x, routing, w_in and w_out."""
        # A hook on saved tensors may have moved it.
        if saved.data_ptr() % _SAVED_ALIGNMENT or not saved.is_contiguous():
            saved = self._aligned_bytes(saved.shape[0]).copy_(saved)
        call = self._call(operands, self._training_bytes(dy.shape[0])[0], saved)
        results = tuple(tensor.new_empty(tensor.shape) for tensor in operands[:4])
        dy = _dense(dy)
        names = ("x", self._routing, "w_in", "w_out", "y")
        views = dict(zip(names, map(_view, (*results, dy)), strict=True))
        library().moe_layer_backward(self._handle, call, _abi.moe_layer_gradients(**views))
        return results

    def saved_bytes(self, tokens: int) -> int:
        """Enough for the library, and linear in `tokens`, which torch.compile may leave open."""
        per_token, fixed = self._saved_line
        return per_token * tokens + fixed

    @functools.cached_property
    def _saved_line(self) -> tuple[int, int]:
        # What rounding adds repeats after _SAVED_ALIGNMENT tokens.
        sizes = [self._training_bytes(tokens)[1] for tokens in range(_SAVED_ALIGNMENT + 1)]
        per_token = (sizes[-1] - sizes[0]) // _SAVED_ALIGNMENT
        return per_token, max(size - per_token * tokens for tokens, size in enumerate(sizes))

    def _training_bytes(self, tokens: int) -> tuple[int, int]:
        workspace, saved = ctypes.c_size_t(), ctypes.c_size_t()
        library().moe_layer_training_bytes(self._handle, tokens, workspace, saved)
        return workspace.value, saved.value

    def _bytes(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def _aligned_bytes(self, size: int) -> Tensor:
        if (memory := self._bytes(size)).data_ptr() % _SAVED_ALIGNMENT == 0:
            return memory
        memory = self._bytes(size + _SAVED_ALIGNMENT)
        # An op's result may have no storage offset, and DLPack makes a storage of the slice.
        return from_dlpack(memory[-memory.data_ptr() % _SAVED_ALIGNMENT :][:size])

    def _call(
        self, operands: Operands, workspace_bytes: int, saved: Tensor | None
    ) -> _abi.moe_layer_call:
        names = ("x", self._routing, "w_in", "w_out", "expert_ids")
        tensors = [_dense(tensor) for tensor in operands[:5] if tensor is not None]
        workspace = self._bytes(workspace_bytes)
        call = _abi.moe_layer_call(
            workspace=workspace.data_ptr(),
            workspace_bytes=workspace_bytes,
            **dict(zip(names, map(_view, tensors), strict=False)),
        )
        if saved is not None:
            call.saved, call.saved_bytes = saved.data_ptr(), saved.shape[0]
        if workspace.is_cuda:
            call.stream = torch.cuda.current_stream(self._device).cuda_stream
        # Until the work is queued. PyTorch reuses freed memory in stream order, so no longer.
        call.keeps = (tensors, workspace)
        return call


def _capturing(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


def _target(device: torch.device, dtype: torch.dtype, threads: int = 0) -> _abi.moe_target:
    target = _abi.moe_target(device=str(device).encode(), dtype=DTYPES[dtype], threads=threads)
    if _capturing(device):
        target.stream = torch.cuda.current_stream().cuda_stream
    return target


def warm_up(device: torch.device | str, dtype: torch.dtype = torch.bfloat16) -> None:
    """Probes the kernels now. A layer that is first used in a capture cannot, and is slow."""
    if dtype not in DTYPES:
        raise TypeError(f"dtype is {dtype}, expected torch.bfloat16 or torch.float32")
    library().moe_warm_up(_target(torch.device(device), dtype))


_layers: dict[tuple[object, ...], Layer] = {}


def _cached_layer(
    device: torch.device, dtype: torch.dtype, threads: int, **options: float
) -> Layer:
    key: tuple[object, ...] = (device, dtype, threads, *options.values())
    # One that is made in a capture may lack kernels whose probes had to wait.
    if key not in _layers and _capturing(device):
        key = (*key, "captured")
    if key not in _layers:
        _layers[key] = Layer(device, dtype, threads, **options)
    return _layers[key]


def layer_for(operands: Operands) -> Layer:
    """The layer for these operands, which may be fake."""
    x = operands.x
    device = torch.device("cpu") if x.is_meta else x.device
    experts, hidden, width = map(int, operands.w_out.shape)
    return _cached_layer(
        device,
        x.dtype,
        threads=torch.get_num_threads() if device.type == "cpu" else 0,
        hidden=hidden,
        width=width,
        experts=experts,
        top_k=int(operands.top_k),
        score=_abi.MOE_SIGMOID if operands.sigmoid else _abi.MOE_SOFTMAX,
        raw_scores=not operands.renormalise,
        scale=operands.scale,
        caller_routes=operands.ids is not None,
    )


def _dense(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % _TENSOR_ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _view(tensor: Tensor) -> object:
    return _dlpack(tensor.data_ptr(), tensor.shape, tensor.dtype, tensor.get_device())


# PyTorch hands out the same addresses again and again, and ctypes is slow to fill a struct.
@functools.lru_cache(maxsize=4096)
def _dlpack(address: int, shape: tuple[int, ...], dtype: torch.dtype, gpu: int) -> object:
    device = (_abi.kDLCPU, 0) if gpu < 0 else (_abi.kDLCUDA, gpu)
    extents = (ctypes.c_int64 * len(shape))(*shape)
    return ctypes.pointer(_abi.DLTensor(address, device, len(shape), _DLPACK_TYPES[dtype], extents))
