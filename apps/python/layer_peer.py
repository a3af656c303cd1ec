"""libengine's MoE layer on PyTorch's tensors, memory and current stream, through ctypes.

It loads $ENGINE_LIBRARY, or else build/lib/libengine.so of this checkout.
"""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from ctypes import c_uint8, c_uint16, c_uint64
from pathlib import Path

import torch

NAME = "engine"
TRAINS = False

MOE_DTYPES = {torch.bfloat16: 0, torch.float32: 1}
DLPACK_CODES = {torch.bfloat16: 4, torch.float16: 2, torch.float32: 2}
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
    )


class LayerCall(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, POINTER(DLTensor)) for name in ("x", "router", "w_in", "w_out", "y")),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
    )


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
    options = LayerOptions(ctypes.sizeof(LayerOptions), hidden, width, experts, top_k)
    target = Target(ctypes.sizeof(Target), device=device.encode(), dtype=MOE_DTYPES[dtype])
    handle = c_void_p()
    call("moe_layer_create", byref(options), byref(target), byref(handle))
    return handle


def layer(
    x: torch.Tensor, router: torch.Tensor, w_in: torch.Tensor, w_out: torch.Tensor, top_k: int
) -> torch.Tensor:
    """Mixes each token's `top_k` SwiGLU experts by their renormalised softmax scores.

    x is [T, H], router [E, H], w_in [E, 2F, H] and w_out [E, H, F]: all contiguous, on one device,
    and all bf16 or all f32. Call it once for a shape before capturing it in a CUDA graph.
    """
    handle = plans(str(x.device), x.dtype, tuple(w_out.shape), top_k)
    size = c_size_t()
    call("moe_layer_workspace_bytes", handle, c_int64(len(x)), byref(size))
    # PyTorch reuses freed memory in stream order, so the workspace may go before the work is done.
    workspace = x.new_empty(size.value, dtype=torch.uint8)
    y = x.new_empty(x.shape)
    stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else None
    tensors = (ctypes.pointer(view(tensor)) for tensor in (x, router, w_in, w_out, y))
    arguments = LayerCall(ctypes.sizeof(LayerCall), *tensors, workspace.data_ptr(), size, stream)
    call("moe_layer_forward", handle, byref(arguments))
    return y
