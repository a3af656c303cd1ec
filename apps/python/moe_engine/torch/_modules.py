# mypy: allow-subclassing-any
"""The layer as modules that own their weights."""

from typing import Literal

import torch
from torch import Tensor, nn

from ._functional import experts, moe


def _parameter(
    *shape: int, device: torch.device | str | None, dtype: torch.dtype | None
) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))


class _SwigluWeights(nn.Module):
    def __init__(
        self,
        hidden: int,
        width: int,
        experts: int,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.w_in = _parameter(experts, 2 * width, hidden, device=device, dtype=dtype)
        self.w_out = _parameter(experts, hidden, width, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        """Draws each matrix as nn.Linear does."""
        for weight in self.parameters(recurse=False):
            bound = weight.shape[-1] ** -0.5
            nn.init.uniform_(weight, -bound, bound)

    def extra_repr(self) -> str:
        return "hidden={1}, width={2}, experts={0}".format(*self.w_out.shape)


class Experts(_SwigluWeights):
    """SwiGLU experts that the caller routes to. See `experts`."""

    def __init__(
        self,
        hidden: int,
        width: int,
        experts: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(hidden, width, experts, device, dtype)
        self.reset_parameters()

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        return experts(x, ids, weights, self.w_in, self.w_out)


class MoE(_SwigluWeights):
    """A router and its SwiGLU experts. See `moe`."""

    def __init__(
        self,
        hidden: int,
        width: int,
        experts: int,
        top_k: int,
        *,
        score: Literal["softmax", "sigmoid"] = "softmax",
        renormalise: bool = True,
        scale: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(hidden, width, experts, device, dtype)
        self.router = _parameter(experts, hidden, device=device, dtype=dtype)
        self.top_k, self.score, self.renormalise, self.scale = top_k, score, renormalise, scale
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return moe(
            x,
            self.router,
            self.w_in,
            self.w_out,
            self.top_k,
            score=self.score,
            renormalise=self.renormalise,
            scale=self.scale,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, top_k={self.top_k}, score={self.score!r}"
