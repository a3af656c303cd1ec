"""The MoE layer as others compute it. Each takes the arguments of `moe_engine.torch.moe`."""

import importlib
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

Layer = Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]

PRIMING_TOKENS = 4096


@dataclass(frozen=True)
class Rival:
    name: str
    layer: Layer
    trains: bool = True
    captures: bool = True  # Whether a CUDA graph can hold it.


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


def compiled() -> Rival:
    return Rival("torch.compile", torch.compile(grouped_mm, dynamic=False))


def primed(layer: Layer) -> Layer:
    """Triton keeps the tiles that suited a shape's first call, so that must not be of one token."""
    known: set[torch.Size] = set()

    def call(x: Tensor, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> Tensor:
        if w_out.shape not in known:
            known.add(w_out.shape)
            many = x.new_empty(PRIMING_TOKENS, x.shape[1]).normal_().requires_grad_()
            torch.autograd.grad(layer(many, router, w_in, w_out, top_k), many, many)
        return layer(x, router, w_in, w_out, top_k)

    return call


def liger() -> Rival:
    """Liger Kernel's experts behind PyTorch's routing. They wait for the GPU in each call."""
    experts = importlib.import_module("liger_kernel.ops.fused_moe").LigerFusedMoEFunction.apply

    def layer(x: Tensor, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> Tensor:
        ids, mix = choose_experts(x, router, top_k)
        y: Tensor = experts(x, w_in, w_out, ids.int(), mix)
        return y

    return Rival("Liger, without a graph", primed(layer), captures=False)


def sonic() -> Rival:
    """SonicMoE's whole layer. Its weights have the experts last, which takes only a view."""
    whole = importlib.import_module("sonicmoe").moe_TC_softmax_topk_layer

    def layer(x: Tensor, router: Tensor, w_in: Tensor, w_out: Tensor, top_k: int) -> Tensor:
        first, second = w_in.permute(1, 2, 0), w_out.permute(1, 2, 0)
        stream = torch.cuda.current_stream().cuda_stream
        modes = {"is_inference_mode_enabled": not x.requires_grad, "concat_layout": True}
        y: Tensor = whole(x, router, first, None, second, None, top_k, stream, **modes)[0]
        return y

    return Rival("SonicMoE", primed(layer))


KNOWN: dict[str, Callable[[], Rival]] = {
    "torch": lambda: Rival("PyTorch", grouped_mm),
    "torch.compile": compiled,
    "liger": liger,
    "sonic": sonic,
}


def find_rival(name: str) -> Rival:
    """A known one, or a Python file that defines NAME, TRAINS and layer, as layer_peer.py does.

    A file whose layer keeps an earlier call's routing must also set ROUTING_FREE.
    """
    if name in KNOWN:
        return KNOWN[name]()
    if not Path(name).is_file():
        raise FileNotFoundError(f"{name} is neither a file nor one of {', '.join(KNOWN)}")
    names = runpy.run_path(name)
    caveat = ", routing not timed" if names.get("ROUTING_FREE") else ""
    return Rival(names["NAME"] + caveat, names["layer"], names["TRAINS"])
