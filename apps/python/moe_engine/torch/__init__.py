"""An MoE layer of SwiGLU experts for PyTorch, with autograd.

It works on the current stream and PyTorch's memory, reads nothing back from a GPU, and so runs
under CUDA graphs and torch.compile. The first call for a shape of weights probes and plans its
kernels. No probe runs in a capture, so call the layer, or `warm_up`, before one.
"""

from ._functional import experts, moe
from ._layer import warm_up
from ._modules import Experts, MoE

__all__ = ["Experts", "MoE", "experts", "moe", "warm_up"]
