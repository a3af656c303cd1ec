"""Paths, operands, and the layer written plainly in float64."""

from pathlib import Path

import torch
from torch.nn.functional import silu

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures/models"
FAMILIES = ["granitemoe", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"]
HIDDEN, WIDTH, EXPERTS, TOP_K = 128, 64, 6, 2
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 1.5e-2}


def operands(device, *tokens, dtype=torch.float32):
    """x, router, w_in and w_out, as leaves. No token's choice of experts is near a tie."""
    router = torch.linalg.qr(torch.randn(HIDDEN, EXPERTS)).Q.T.contiguous()
    logits = torch.rand(*tokens, EXPERTS).argsort() * 0.5 - 1
    x = torch.randn(*tokens, HIDDEN)
    x += (logits - x @ router.T) @ router
    w_in = torch.randn(EXPERTS, 2 * WIDTH, HIDDEN) / HIDDEN**0.5
    w_out = torch.randn(EXPERTS, HIDDEN, WIDTH) / WIDTH**0.5
    return [tensor.to(device, dtype).requires_grad_() for tensor in (x, router, w_in, w_out)]


def plain_experts(x, ids, weights, w_in, w_out):
    gate, up = torch.einsum("...h,efh->...ef", x.double(), w_in.double()).chunk(2, -1)
    outputs = torch.einsum("...ef,ehf->...eh", silu(gate) * up, w_out.double())
    chosen = ids[..., None] == torch.arange(len(w_in), device=ids.device)
    return torch.einsum("...k,...ke,...eh->...h", weights.double(), chosen.double(), outputs)


def plain_moe(x, router, w_in, w_out, top_k, score="softmax", renormalise=True, scale=1.0):
    logits = x.double() @ router.double().T
    weights, ids = (logits.softmax(-1) if score == "softmax" else logits.sigmoid()).topk(top_k)
    if renormalise:
        weights = weights / weights.sum(-1, keepdim=True)
    return plain_experts(x, ids, weights * scale, w_in, w_out)


def assert_near(got, expected, tolerance, what="the result"):
    """By the norm of the difference, relative to the norm of what is expected."""
    assert got.shape == expected.shape, what
    error, size = (got.double() - expected.double()).norm(), expected.double().norm()
    assert error <= tolerance * size, f"{what} is off by {error / size:.2e}"


def assert_same_with_gradients(got, expected, leaves, tolerance):
    assert_near(got, expected, tolerance)
    dy = torch.randn_like(got)
    ours = torch.autograd.grad(got, leaves, dy)
    theirs = torch.autograd.grad(expected, leaves, dy.double())
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        assert_near(*pair, tolerance, f"gradient {index}")
