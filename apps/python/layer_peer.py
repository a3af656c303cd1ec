"""libengine's MoE layer on PyTorch's tensors, memory and current stream, through ctypes.

It loads $ENGINE_LIBRARY, or else build/lib/libengine.so of this checkout.
"""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from ctypes import c_uint8, c_uint16, c_uint64
from pathlib import Path
from typing import Any

import torch

NAME = "engine"
TRAINS = True

MOE_DTYPES = {torch.bfloat16: 0, torch.float32: 1}
DLPACK_CODES = {torch.bfloat16: 4, torch.float32: 2}
DLPACK_DEVICES = {"cpu": 1, "cuda": 2}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Target(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("kernels", c_char_p),
        ("dtype", c_int32),
        ("threads", c_int32),
        ("group", c_void_p),
        ("expert_ranks", c_void_p),
        ("expert_count", c_size_t),
        ("overlap", c_int32),
        ("chunks", c_int32),
    )


class LayerOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int64) for name in ("hidden", "width", "experts", "top_k", "max_tokens")),
        ("score", c_int32),
        ("raw_scores", c_int32),
        ("scale", c_double),
        ("trains", c_int64),
    )


class LayerCall(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, POINTER(DLTensor)) for name in ("x", "router", "w_in", "w_out", "y")),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
        ("saved", c_void_p),
        ("saved_bytes", c_size_t),
    )


class LayerGradients(ctypes.Structure):
    _fields_ = LayerCall._fields_[:6]


@functools.cache
def library() -> ctypes.CDLL:
    built = Path(__file__).resolve().parent / "../../build/lib/libengine.so"
    loaded = ctypes.CDLL(os.environ.get("ENGINE_LIBRARY") or str(built))
    loaded.moe_error_message.restype = c_char_p
    return loaded


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a moe_error, and raises that."""
    function = getattr(library(), name)
    function.restype = c_void_p
    if error := c_void_p(function(*arguments)):
        message = library().moe_error_message(error).decode()
        library().moe_error_free(error)
        raise RuntimeError(f"{name}: {message}")


def view(tensor: torch.Tensor) -> DLTensor:
    extents = c_int64 * tensor.ndim
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=DLPACK_DEVICES[tensor.device.type],
        device_id=tensor.device.index or 0,
        ndim=tensor.ndim,
        code=DLPACK_CODES[tensor.dtype],
        bits=8 * tensor.element_size(),
        lanes=1,
        shape=extents(*tensor.shape),
        strides=extents(*tensor.stride()),
    )


@functools.cache
def plans(device: str, dtype: torch.dtype, w_out_shape: tuple[int, ...], top_k: int) -> c_void_p:
    """A moe_layer holds plans and no weights, so one serves every layer of its shape."""
    experts, hidden, width = w_out_shape
    options = LayerOptions(ctypes.sizeof(LayerOptions), hidden, width, experts, top_k, trains=1)
    target = Target(ctypes.sizeof(Target), device=device.encode(), dtype=MOE_DTYPES[dtype])
    handle = c_void_p()
    call("moe_layer_create", byref(options), byref(target), byref(handle))
    return handle


def queue(
    name: str,
    handle: c_void_p,
    tensors: tuple[torch.Tensor, ...],
    workspace_bytes: int,
    saved: torch.Tensor | None = None,
    *more: object,
) -> None:
    """Calls moe_layer_forward or moe_layer_backward on the current stream."""
    x = tensors[0]
    # PyTorch reuses freed memory in stream order, so the workspace may go before the work is done.
    workspace = x.new_empty(workspace_bytes, dtype=torch.uint8)
    arguments = LayerCall(
        ctypes.sizeof(LayerCall),
        *(ctypes.pointer(view(tensor)) for tensor in tensors),
        workspace=workspace.data_ptr(),
        workspace_bytes=workspace_bytes,
        stream=torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else None,
        saved=None if saved is None else saved.data_ptr(),
        saved_bytes=0 if saved is None else len(saved),
    )
    call(name, handle, byref(arguments), *more)


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, handle: c_void_p, *tensors: torch.Tensor) -> torch.Tensor:
        x, workspace, kept = tensors[0], c_size_t(), c_size_t()
        call("moe_layer_training_bytes", handle, c_int64(len(x)), byref(workspace), byref(kept))
        y, saved = x.new_empty(x.shape), x.new_empty(kept.value, dtype=torch.uint8)
        queue("moe_layer_forward", handle, (*tensors, y), workspace.value, saved)
        ctx.handle, ctx.workspace_bytes = handle, workspace.value
        ctx.save_for_backward(*tensors, saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        *tensors, saved = ctx.saved_tensors
        gradients = (*(tensor.new_empty(tensor.shape) for tensor in tensors), dy.contiguous())
        views = (ctypes.pointer(view(gradient)) for gradient in gradients)
        given = byref(LayerGradients(ctypes.sizeof(LayerGradients), *views))
        queue("moe_layer_backward", ctx.handle, tuple(tensors), ctx.workspace_bytes, saved, given)
        return None, *gradients[:-1]


def layer(
    x: torch.Tensor, router: torch.Tensor, w_in: torch.Tensor, w_out: torch.Tensor, top_k: int
) -> torch.Tensor:
    """Mixes each token's `top_k` SwiGLU experts by their renormalised softmax scores.

    x is [T, H], router [E, H], w_in [E, 2F, H] and w_out [E, H, F]: all contiguous, on one device,
    and all bf16 or all f32. Call it once for a shape before capturing it in a CUDA graph.
    """
    tensors = {"x": x, "router": router, "w_in": w_in, "w_out": w_out}
    for name, tensor in tensors.items():
        if tensor.dtype not in MOE_DTYPES:
            raise TypeError(f"{name} is {tensor.dtype}, expected torch.bfloat16 or torch.float32")
        if tensor.device.type not in DLPACK_DEVICES:
            raise TypeError(f"{name} is on {tensor.device}, expected the CPU or a CUDA device")
    handle = plans(str(x.device), x.dtype, tuple(w_out.shape), top_k)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values()):
        return Differentiable.apply(handle, *tensors.values())
    size, y = c_size_t(), x.new_empty(x.shape)
    call("moe_layer_workspace_bytes", handle, c_int64(len(x)), byref(size))
    queue("moe_layer_forward", handle, (*tensors.values(), y), size.value)
    return y
