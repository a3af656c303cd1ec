"""The MoE layer as others compute it. Each takes the arguments of `moe_engine.torch.moe`."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Layer = Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]


@dataclass(frozen=True)
class Rival:
    name: str
    layer: Layer
    trains: bool = True


def choose_experts(x: Tensor, router: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """The ids and their mixing weights. A softmax of the best is a renormalised one of all."""
    best, ids = torch.nn.functional.linear(x, router).topk(top_k)
    return ids, best.softmax(1, dtype=torch.float32)


def swiglu(both: Tensor) -> Tensor:
    width = both.shape[1] // 2
    return torch.nn.functional.silu(both[:, :width]) * both[:, width:]


def exact(x: Tensor, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> Tensor:
    """In f32, with every expert on every token, so it is for few tokens."""
    x = x.float()
    ids, mix = choose_experts(x, router.float(), top_k)
    shares = x.new_zeros(len(x), len(router)).scatter(1, ids, mix)
    y = torch.zeros_like(x)
    for share, first, second in zip(shares.T, w_in, w_out, strict=True):
        y = y + share[:, None] * (swiglu(x @ first.float().T) @ second.float().T)
    return y


def grouped_mm(x: Tensor, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> Tensor:
    ids, mix = choose_experts(x, router, top_k)
    experts, pairs = ids.view(-1).sort()
    bounds = torch.arange(1, len(router) + 1, device=x.device)
    offsets = torch.searchsorted(experts, bounds).int()
    hidden = swiglu(torch._grouped_mm(x[pairs // top_k], w_in.transpose(1, 2), offsets))
    results = torch._grouped_mm(hidden, w_out.transpose(1, 2), offsets)
    rows = torch.empty_like(pairs)
    rows[pairs] = torch.arange(len(pairs), device=x.device)
    return (results[rows.view_as(ids)] * mix.to(x.dtype)[..., None]).sum(1)


def compiled() -> Layer:
    layer: Layer = torch.compile(grouped_mm, dynamic=False)
    return layer


KNOWN: dict[str, Callable[[], Layer]] = {
    "torch": lambda: grouped_mm,
    "torch.compile": compiled,
}


def find_rival(name: str) -> Rival:
    """A known one, or a Python file that defines NAME, TRAINS and layer, as layer_peer.py does."""
    if name in KNOWN:
        return Rival(name, KNOWN[name]())
    names = runpy.run_path(name)
    return Rival(names["NAME"], names["layer"], names["TRAINS"])
