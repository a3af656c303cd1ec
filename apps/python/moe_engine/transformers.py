"""Our experts in a transformers model.

Importing this registers them as the experts implementation "moe_engine". The model keeps its
routers, shared experts, parameters and state_dict.
"""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, _default_apply_gate

from ._errors import UnsupportedError
from .torch import experts

__all__ = ["IMPLEMENTATION", "use_experts"]

IMPLEMENTATION = "moe_engine"

_Model = TypeVar("_Model", bound=nn.Module)


def use_experts(model: _Model) -> _Model:
    """Makes a PreTrainedModel compute its routed experts with libengine, and returns it.

    A model that it cannot take raises UnsupportedError, and is left as it was.
    `model.set_experts_implementation("grouped_mm")` goes back.
    """
    # transformers marks the experts that can be replaced with their layout.
    found = {name: part for name, part in model.named_modules() if hasattr(part, "is_transposed")}
    switch = getattr(model, "set_experts_implementation", None)
    if not found or switch is None:
        raise UnsupportedError(
            f"{type(model).__name__} has no experts that transformers can replace"
        )
    for name, part in found.items():
        _require_support(name, part)
    switch(IMPLEMENTATION)
    return model


def _obstacle(module: Any) -> str | None:
    if not module.has_gate:
        return "they have no gate"
    if module.has_bias:
        return "they have biases"
    if module.is_transposed or not module.is_concatenated:
        return "their weights are transposed or interleaved"
    if type(module)._apply_gate is not _default_apply_gate:
        return "they have a gate function of their own"
    if not isinstance(module.act_fn, SiLUActivation | nn.SiLU):
        return f"their activation is {type(module.act_fn).__name__}, expected SiLU"
    for weight in (module.gate_up_proj, module.down_proj):
        if weight.dtype not in (torch.bfloat16, torch.float32):
            return f"their weights are {weight.dtype}, expected torch.bfloat16 or torch.float32"
    return None


def _require_support(name: str, module: nn.Module) -> None:
    if obstacle := _obstacle(module):
        raise UnsupportedError(f"libengine cannot compute the experts of {name}: {obstacle}")


def _forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    # A model can name the implementation without use_experts.
    _require_support(type(module).__name__, module)
    y = experts(hidden_states, top_k_index, top_k_weights, module.gate_up_proj, module.down_proj)
    return y.to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register(IMPLEMENTATION, _forward)
