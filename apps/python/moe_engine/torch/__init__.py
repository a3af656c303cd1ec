"""An MoE layer of SwiGLU experts for PyTorch, with autograd.

It works on the current stream and PyTorch's memory, reads nothing back from a GPU, and so runs
under CUDA graphs and torch.compile. The first call for a shape of weights plans its kernels, and
must come before a capture.
"""

from ._functional import experts, moe
from ._modules import Experts, MoE

__all__ = ["Experts", "MoE", "experts", "moe"]
