"""The PyTorch layer as a guest on the caller's streams and in the caller's CUDA graphs."""

import os
import subprocess
import sys

import pytest
import torch

from moe_engine.torch import experts, moe
from support import EXPERTS, TOLERANCE, TOP_K, assert_near, operands, plain_experts, plain_moe

BF16 = TOLERANCE[torch.bfloat16]
# About half a second.
BUSY_CYCLES = 10**9


def with_gradients(layer, leaves, dy):
    y = layer(*leaves, TOP_K)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy.to(y.dtype))]


def draw(device, tokens=200):
    leaves = operands(device, tokens, dtype=torch.bfloat16)
    return leaves, torch.randn_like(leaves[0])


def assert_all_near(got, expected):
    for index, pair in enumerate(zip(got, expected, strict=True)):
        assert_near(*pair, BF16, f"result {index}")


def overwrite(targets, sources):
    for target, source in zip(targets, sources, strict=True):
        target.detach().copy_(source.detach())


@pytest.mark.parametrize("make", ["default_stream", "Stream"])
def test_calls_queue_behind_a_busy_stream_and_return(cuda, make):
    stream = getattr(torch.cuda, make)()
    assert (stream.cuda_stream == 0) == (make == "default_stream")
    with torch.cuda.stream(stream):
        (leaves, dy), (later, _) = draw(cuda), draw(cuda)
        with_gradients(moe, leaves, dy)
        stream.synchronize()
        torch.cuda._sleep(BUSY_CYCLES)
        # Work on any other stream would read the earlier values.
        overwrite(leaves, later)
        got = with_gradients(moe, leaves, dy)
        assert not stream.query()
        assert_all_near(got, with_gradients(plain_moe, later, dy))


def test_the_current_device_is_left_alone(cuda):
    # With several GPUs, the tensors are on another than the current one.
    leaves, dy = draw(f"cuda:{torch.cuda.device_count() - 1}")
    before = torch.cuda.current_device(), torch.cuda.current_stream()
    got = with_gradients(moe, leaves, dy)
    assert (torch.cuda.current_device(), torch.cuda.current_stream()) == before
    assert_all_near(got, with_gradients(plain_moe, leaves, dy))


def test_all_memory_goes_back_to_pytorch(cuda):
    leaves, dy = draw(cuda)
    before = torch.cuda.memory_allocated()
    y = moe(*leaves, TOP_K)
    assert torch.cuda.memory_allocated() > before + y.nbytes
    # They are kept and counted, since autograd's thread may be late in letting go of them.
    gradients = torch.autograd.grad(y, leaves, dy)
    assert torch.cuda.memory_allocated() == before + sum(each.nbytes for each in (y, *gradients))


def test_a_small_router_takes_many_tokens_short_of_their_bucket(cuda):
    sizes = ((19997, 72), (3, 72), (3, 16, 72), (3, 72, 8))
    leaves = [torch.randn(size, device=cuda).div(8).bfloat16().requires_grad_() for size in sizes]
    dy = torch.randn_like(leaves[0])
    assert_all_near(with_gradients(moe, leaves, dy), with_gradients(plain_moe, leaves, dy))


def test_a_graph_of_both_passes_replays_with_new_routing(cuda):
    leaves, dy = draw(cuda)
    with_gradients(moe, *draw(cuda))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = with_gradients(moe, leaves, dy)
    for _ in range(2):
        overwrite(leaves, fresh := draw(cuda)[0])
        graph.replay()
        assert_all_near(got, with_gradients(plain_moe, fresh, dy))


@torch.no_grad()
def test_a_graph_replays_with_the_callers_new_routing_and_nan_padding(cuda):
    x, _, w_in, w_out = draw(cuda, 16)[0]
    weights, ids = torch.rand(16, EXPERTS, device=cuda).topk(TOP_K)
    experts(x, ids, weights, w_in, w_out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = experts(x, ids, weights, w_in, w_out)
    overwrite((weights, ids), torch.rand(16, EXPERTS, device=cuda).topk(TOP_K))
    x[11:], ids[11:] = torch.nan, -1
    graph.replay()
    assert_near(y[:11], plain_experts(x[:11], ids[:11], weights[:11], w_in, w_out), BF16)
    assert not y[11:].any()


def test_compiling_into_graphs(cuda):
    torch.compiler.reset()
    compiled = torch.compile(moe, fullgraph=True, mode="reduce-overhead")
    # It warms up, records, and then replays.
    for _ in range(4):
        leaves, dy = draw(cuda)
        torch.compiler.cudagraph_mark_step_begin()
        assert_all_near(with_gradients(compiled, leaves, dy), with_gradients(plain_moe, leaves, dy))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


FIRST_USE_IN_A_CAPTURE = """
import sys, torch
from moe_engine.torch import moe, warm_up
from support import TOLERANCE, TOP_K, assert_near, operands, plain_moe

def kernels_of(run):
    with torch.profiler.profile() as profile:
        run()
        torch.cuda.synchronize()
    return " ".join(event.name for event in profile.events())

torch.set_grad_enabled(False)
leaves = operands("cuda", 200, dtype=torch.bfloat16)
if sys.argv[1] == "warm":
    warm_up("cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = moe(*leaves, TOP_K)
captured = kernels_of(graph.replay)
assert_near(y, plain_moe(*leaves, TOP_K), TOLERANCE[torch.bfloat16])
moe(*leaves, TOP_K)
eager = kernels_of(lambda: moe(*leaves, TOP_K))
print(*("::ProductKernel" in names for names in (captured, eager)))
"""


@pytest.mark.parametrize(("start", "portable"), [("cold", True), ("warm", False)])
def test_probes_wait_until_after_a_capture(cuda, start, portable):
    # Verdicts last as long as a process, so this takes a new one.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "ENGINE_CACHE": "off"}
    command = [sys.executable, "-c", FIRST_USE_IN_A_CAPTURE, start]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == [str(portable), "False"], done.stderr
