"""The layer as functions: their checks, autocast, and the choice of op."""

import math
from typing import Literal

import torch
from torch import Tensor

from . import _ops
from ._layer import DTYPES


def moe(
    x: Tensor,
    router: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    top_k: int,
    *,
    score: Literal["softmax", "sigmoid"] = "softmax",
    renormalise: bool = True,
    scale: float = 1.0,
) -> Tensor:
    """Mixes the outputs of each token's `top_k` best experts, by their scores times `scale`.

    x is [..., hidden] and router [experts, hidden]; see `experts` for the weights. `renormalise`
    makes a token's chosen scores sum to 1.
    """
    if score not in ("softmax", "sigmoid"):
        raise ValueError(f"score is {score!r}, expected 'softmax' or 'sigmoid'")
    if not 0 < scale < math.inf:
        raise ValueError(f"scale is {scale}, expected a finite number above 0")
    x, router, w_in, w_out = _in_compute_type(x=x, router=router, w_in=w_in, w_out=w_out)
    _check_weights(x, w_in, w_out)
    _check_shape("router", router, (w_out.shape[0], w_out.shape[1]))
    return _run(x, router, w_in, w_out, None, top_k, score == "sigmoid", renormalise, scale)


def experts(x: Tensor, ids: Tensor, weights: Tensor, w_in: Tensor, w_out: Tensor) -> Tensor:
    """Sums the outputs of the experts that the caller has chosen for each token, by their weights.

    x is [..., hidden], and ids and weights [..., top_k]. An id outside the experts, such as -1,
    chooses none. w_in is [experts, 2 * width, hidden], gate rows and then up rows, and w_out
    [experts, hidden, width].
    """
    x, w_in, w_out = _in_compute_type(x=x, w_in=w_in, w_out=w_out)
    _check_weights(x, w_in, w_out)
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"ids is {ids.dtype}, expected torch.int32 or torch.int64")
    if not weights.is_floating_point():
        raise TypeError(f"weights is {weights.dtype}, expected floats")
    top_k = ids.shape[-1] if ids.ndim else 1
    for name, tensor in (("ids", ids), ("weights", weights)):
        _check_device(name, tensor, x)
        _check_shape(name, tensor, (*x.shape[:-1], top_k))
    return _run(x, _rows(weights).float(), w_in, w_out, _rows(ids).int(), top_k, False, True, 1.0)


def _run(
    x: Tensor, routing: Tensor, w_in: Tensor, w_out: Tensor, ids: Tensor | None, *settings: float
) -> Tensor:
    tensors = (_rows(x), routing, w_in, w_out)
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    arguments = (*tensors, ids, *settings)
    y: Tensor = _ops.saving_forward(*arguments)[0] if trains else _ops.forward(*arguments)
    return y if x.ndim == 2 else y.view(x.shape)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0) if tensor.ndim == 1 else tensor.flatten(0, -2)


def _in_compute_type(**tensors: Tensor) -> list[Tensor]:
    x = tensors["x"]
    kind = x.device.type
    if kind not in ("cpu", "cuda", "meta"):
        raise ValueError(f"x is on {x.device}, expected the CPU or a CUDA device")
    if kind != "meta" and torch.is_autocast_enabled(kind):
        # There are no f16 kernels, and bf16 would be less exact than was asked for.
        wanted = torch.get_autocast_dtype(kind)
        dtype = wanted if wanted in DTYPES else torch.float32
        for name, tensor in tensors.items():
            if tensor.dtype in (torch.float16, torch.bfloat16, torch.float32):
                tensors[name] = tensor.to(dtype)
        x = tensors["x"]
    if x.dtype not in DTYPES:
        raise TypeError(f"x is {x.dtype}, expected torch.bfloat16 or torch.float32")
    for name, tensor in tensors.items():
        if tensor.dtype != x.dtype:
            raise TypeError(f"{name} is {tensor.dtype}, but x is {x.dtype}")
        _check_device(name, tensor, x)
    return list(tensors.values())


def _check_device(name: str, tensor: Tensor, x: Tensor) -> None:
    if tensor.device != x.device:
        raise ValueError(f"{name} is on {tensor.device}, but x is on {x.device}")


def _check_shape(name: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
    if tensor.shape != expected:
        raise ValueError(f"{name} is {list(tensor.shape)}, expected {list(expected)}")


def _check_weights(x: Tensor, w_in: Tensor, w_out: Tensor) -> None:
    if w_out.ndim != 3:
        raise ValueError(f"w_out is {list(w_out.shape)}, expected [experts, hidden, width]")
    count, hidden, width = w_out.shape
    _check_shape("w_in", w_in, (count, 2 * width, hidden))
    _check_shape("x", x, (*x.shape[:-1], hidden))
