"""The layer as operators of PyTorch, which is how autograd and torch.compile see it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._layer import Operands, layer_for

_LIBRARY: Any = torch.library.Library("moe_engine", "DEF")
_OPERANDS = (
    "Tensor x, Tensor routing, Tensor w_in, Tensor w_out, Tensor? ids, "
    "int top_k, bool sigmoid, bool renormalise, float scale"
)


def _forward(*arguments: Any) -> Tensor:
    operands = Operands(*arguments)
    return layer_for(operands).forward(operands, saves=False)[0]


def _fake_forward(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _saving_forward(*arguments: Any) -> tuple[Tensor, Tensor | None]:
    operands = Operands(*arguments)
    return layer_for(operands).forward(operands, saves=True)


def _fake_saving_forward(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    size = layer_for(Operands(x, *others)).saved_bytes(x.shape[0])
    return x.new_empty(x.shape), x.new_empty(size, dtype=torch.uint8)


def _backward(dy: Tensor, saved: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    operands = Operands(*arguments)
    return layer_for(operands).backward(operands, saved, dy)


def _fake_backward(_dy: Tensor, _saved: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[:4])


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    # torch.library.custom_op would add layers of Python to each call, which decoding feels.
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(name, real, key)
    op = getattr(torch.ops.moe_engine, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op


forward = _define("forward", f"({_OPERANDS}) -> Tensor", _forward, _fake_forward)
saving_forward = _define(
    "saving_forward", f"({_OPERANDS}) -> (Tensor, Tensor)", _saving_forward, _fake_saving_forward
)
backward = _define(
    "backward",
    f"(Tensor dy, Tensor saved, {_OPERANDS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:5])
    ctx.settings = inputs[5:]
    # Or autograd would fill a gradient for the saved memory with zeros.
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradients = () if dy is None else backward(dy, *ctx.saved_tensors, *ctx.settings)
    return *gradients, *[None] * (len(Operands._fields) - len(gradients))


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("libengine's MoE layer has no second derivative")


torch.library.register_autograd(saving_forward, _differentiate, setup_context=_keep, lib=_LIBRARY)
torch.library.register_autograd(backward, _refuse_second_derivative, lib=_LIBRARY)
