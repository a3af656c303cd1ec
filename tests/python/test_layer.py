"""The PyTorch layer, against the same in float64."""

import runpy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import moe_engine
from moe_engine.torch import Experts, MoE, experts, moe
from support import (
    EXPERTS,
    HIDDEN,
    ROOT,
    TOLERANCE,
    TOP_K,
    WIDTH,
    assert_near,
    assert_same_with_gradients,
    operands,
    plain_experts,
    plain_moe,
)

F32, BF16 = TOLERANCE[torch.float32], TOLERANCE[torch.bfloat16]
DTYPES = pytest.mark.parametrize("dtype", TOLERANCE, ids=["f32", "bf16"])


@DTYPES
@pytest.mark.parametrize("tokens", [(), (1,), (3, 91)], ids=str)
def test_our_routing(device, dtype, tokens):
    leaves = operands(device, *tokens, dtype=dtype)
    y = moe(*leaves, TOP_K)
    assert y.dtype == dtype
    # One token's router gradient is a difference of two rounded numbers.
    tolerance = TOLERANCE[dtype] * (1 if len(tokens) > 1 else 4)
    assert_same_with_gradients(y, plain_moe(*leaves, TOP_K), leaves, tolerance)


@pytest.mark.parametrize(
    "options", [{"renormalise": False}, {"score": "sigmoid", "scale": 2.5}], ids=["raw", "sigmoid"]
)
def test_router_options(device, options):
    leaves = operands(device, 20)
    got, expected = moe(*leaves, 3, **options), plain_moe(*leaves, 3, **options)
    assert_same_with_gradients(got, expected, leaves, F32)


@DTYPES
def test_the_callers_routing_with_repeats_and_ids_that_choose_none(device, dtype):
    x, _, w_in, w_out = operands(device, 2, 70, dtype=dtype)
    ids = torch.randint(-1, EXPERTS + 1, (2, 70, 3), device=device)
    weights = torch.randn(ids.shape, device=device, dtype=dtype, requires_grad=True)
    arguments, leaves = (x, ids, weights, w_in, w_out), (x, weights, w_in, w_out)
    got, expected = experts(*arguments), plain_experts(*arguments)
    assert_same_with_gradients(got, expected, leaves, TOLERANCE[dtype])
    with torch.no_grad():
        assert_near(experts(*arguments), expected, TOLERANCE[dtype])


def test_no_tokens_give_gradients_of_zero(device):
    x, router, w_in, w_out = leaves = operands(device, 2, 0)
    ids = torch.zeros(2, 0, TOP_K, dtype=torch.int64, device=device)
    y = moe(*leaves, TOP_K) + experts(x, ids, ids.float(), w_in, w_out)
    assert y.shape == (2, 0, HIDDEN)
    y.sum().backward()
    assert x.grad.shape == x.shape
    assert not any(weight.grad.any() for weight in (router, w_in, w_out))


@pytest.mark.parametrize(
    "rearranged",
    [
        lambda tensor: tensor.mT.contiguous().mT,
        lambda tensor: torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape),
    ],
    ids=["transposed", "misaligned"],
)
def test_any_layout_gives_the_same_bits(device, rearranged):
    leaves = operands(device, 9, dtype=torch.bfloat16)
    y, other = moe(*leaves, TOP_K), moe(*map(rearranged, leaves), TOP_K)
    assert torch.equal(y, other)
    dy = torch.randn_like(y)
    expected = torch.autograd.grad(y, leaves, dy)
    assert all(map(torch.equal, torch.autograd.grad(other, leaves, rearranged(dy)), expected))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd_nothing_is_recorded(device, mode):
    leaves = operands(device, 9)
    with mode():
        y = moe(*leaves, TOP_K)
    assert not y.requires_grad
    assert_near(y, plain_moe(*leaves, TOP_K), F32)


@pytest.mark.parametrize("trained", range(4))
def test_frozen_tensors_get_no_gradient(device, trained):
    leaves = [leaf.requires_grad_(at == trained) for at, leaf in enumerate(operands(device, 9))]
    moe(*leaves, TOP_K).sum().backward()
    assert [leaf.grad is not None for leaf in leaves] == [leaf.requires_grad for leaf in leaves]
    (expected,) = torch.autograd.grad(plain_moe(*leaves, TOP_K).sum(), leaves[trained])
    assert_near(leaves[trained].grad, expected, F32)


@pytest.mark.parametrize(
    ("asked", "used"),
    [(torch.bfloat16, torch.bfloat16), (torch.float16, torch.float32)],
    ids=["bf16", "f16"],
)
def test_autocast(device, asked, used):
    x, *weights = leaves = operands(device, 40)
    with torch.autocast(device, asked):
        y = moe(x.to(asked), *weights, TOP_K)
    assert y.dtype == used
    assert_same_with_gradients(y, plain_moe(*leaves, TOP_K), leaves, BF16)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, reentrant):
    leaves = operands(device, 9)
    checkpoint(moe, *leaves, TOP_K, use_reentrant=reentrant).sum().backward()
    expected = torch.autograd.grad(plain_moe(*leaves, TOP_K).sum(), leaves)
    for leaf, gradient in zip(leaves, expected, strict=True):
        assert_near(leaf.grad, gradient, F32)


def test_saved_tensors_may_move(device):
    def moved(tensor):
        return torch.cat([tensor.new_zeros(80), tensor.flatten()])[80:].view(tensor.shape)

    leaves = operands(device, 9)
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, moved):
        y = moe(*leaves, TOP_K)
    assert_same_with_gradients(y, plain_moe(*leaves, TOP_K), leaves, F32)


def test_backward_repeats_and_notices_misuse():
    leaves = operands("cpu", 9)
    loss = moe(*leaves, TOP_K).square().sum()
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    assert all(map(torch.equal, first, torch.autograd.grad(loss, leaves, retain_graph=True)))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        first[0].sum().backward(retain_graph=True)
    leaves[2].detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_modules(device):
    x = operands(device, 9)[0]
    layer = MoE(HIDDEN, WIDTH, EXPERTS, 3, score="sigmoid", renormalise=False, scale=2).to(device)
    assert list(layer.state_dict()) == ["w_in", "w_out", "router"]
    expected = plain_moe(x, layer.router, layer.w_in, layer.w_out, 3, "sigmoid", False, 2)
    assert_same_with_gradients(layer(x), expected, [x, *layer.parameters()], F32)

    routed = Experts(HIDDEN, WIDTH, EXPERTS, device=device)
    weights, ids = torch.rand(9, EXPERTS, device=device).topk(TOP_K)
    expected = plain_experts(x, ids, weights, routed.w_in, routed.w_out)
    assert_same_with_gradients(routed(x, ids, weights), expected, [x, *routed.parameters()], F32)


def test_the_meta_device_gives_shapes():
    layer = MoE(HIDDEN, WIDTH, EXPERTS, TOP_K, device="meta")
    layer(torch.empty(5, HIDDEN, device="meta")).sum().backward()
    assert layer.w_in.grad.shape == (EXPERTS, 2 * WIDTH, HIDDEN)


def two_layers(x, router, w_in, w_out, layers=(moe, experts)):
    weights, ids = (x @ router.T).softmax(-1).topk(3)
    return layers[0](x, router, w_in, w_out, TOP_K) + layers[1](x, ids, weights, w_in, w_out)


def test_one_compiled_graph_serves_any_number_of_tokens(device):
    torch.compiler.reset()
    # Inductor would spend far longer in the C++ compiler than all other cases take.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(two_layers, fullgraph=True, dynamic=True, backend=backend)
    for stance, tokens in (("default", 9), ("fail_on_recompile", 300)):
        leaves = operands(device, tokens)
        with torch.compiler.set_stance(stance):
            y = compiled(*leaves)
        expected = two_layers(*leaves, layers=(plain_moe, plain_experts))
        assert_same_with_gradients(y, expected, leaves, F32)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        assert_near(compiled(*leaves), expected, BF16)


def test_the_ops_keep_pytorchs_rules(device):
    arguments = (*operands(device, 9), None, TOP_K, False, True, 1.0)
    # The others would compare the saved memory's padding, which is never written.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    results = torch.library.opcheck(
        torch.ops.moe_engine.saving_forward, arguments, test_utils=checks
    )
    assert set(results.values()) == {"SUCCESS"}


def test_bad_arguments_are_named():
    x, router, w_in, w_out = operands("cpu", 4)
    ids = torch.zeros(4, 2, dtype=torch.int64)
    with pytest.raises(TypeError, match=r"x is torch\.float16"):
        moe(x.half(), router, w_in, w_out, 2)
    with pytest.raises(TypeError, match=r"w_in is torch\.bfloat16, but x is torch\.float32"):
        moe(x, router, w_in.bfloat16(), w_out, 2)
    with pytest.raises(ValueError, match="router is on meta, but x is on cpu"):
        moe(x, router.to("meta"), w_in, w_out, 2)
    with pytest.raises(ValueError, match=r"x is \[4, 8\], expected \[4, 128\]"):
        moe(x[:, :8], router, w_in, w_out, 2)
    with pytest.raises(ValueError, match="scale is 0"):
        moe(x, router, w_in, w_out, 2, scale=0)
    with pytest.raises(moe_engine.InvalidArgumentError, match="top_k"):
        moe(x, router, w_in, w_out, EXPERTS + 1)
    with pytest.raises(TypeError, match=r"ids is torch\.float32"):
        experts(x, ids.float(), ids, w_in, w_out)
    with pytest.raises(ValueError, match=r"weights is \[4, 1\], expected \[4, 2\]"):
        experts(x, ids, torch.ones(4, 1), w_in, w_out)


def test_the_benchmarks_adapter():
    peer = runpy.run_path(ROOT / "apps/python/layer_peer.py")
    assert (peer["NAME"], peer["TRAINS"]) == ("engine", True)
    leaves = operands("cpu", 9)
    assert_same_with_gradients(
        peer["layer"](*leaves, TOP_K), plain_moe(*leaves, TOP_K), leaves, F32
    )
