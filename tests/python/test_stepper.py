"""engine/step.h through ctypes, on PyTorch's memory, stream and CUDA graph."""

import ctypes
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import torch
from safetensors.torch import load_file

from moe_engine._abi import MOE_F32, DLDataType, DLDevice, DLTensor, Sized, moe_target
from moe_engine._library import library
from support import FIXTURES, assert_near

FOLDER = FIXTURES / "granitemoe"
INDICES = ("input_ids", "new_tokens", "lengths", "page_table", "output_rows")
SHAPES = ((48,), (2,), (2,), (2, 3), (2,))


class Options(Sized):
    _fields_ = (
        *((name, c_int64) for name in ("max_tokens", "max_sequences", "max_logits", "flags")),
    )


class Info(Sized):
    _fields_ = (
        ("device", DLDevice),
        *((name, c_size_t) for name in ("workspace_bytes", "cache_count", "page_tokens")),
    )


class PageLayout(Sized):
    _fields_ = (
        ("dtype", DLDataType),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
    )


class Step(Sized):
    _fields_ = (
        *((name, POINTER(DLTensor)) for name in (*INDICES, "logits", "caches")),
        ("cache_count", c_size_t),
        ("load", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("stream", c_void_p),
        ("flags", c_uint64),
        ("most_tokens", c_int64),
    )


def call(name, *arguments):
    error = ctypes.CFUNCTYPE(c_void_p)((name, library()))(*arguments)
    assert error is None, library().moe_error_message(error)


def made(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def view(tensor):
    dtype = DLDataType(2 if tensor.is_floating_point() else 0, 32, 1)
    shape = (c_int64 * tensor.ndim)(*tensor.shape)
    return DLTensor(
        tensor.data_ptr(), DLDevice(2 if tensor.is_cuda else 1, 0), tensor.ndim, dtype, shape
    )


def test_a_captured_step_follows_its_tensors_and_new_weights(device):
    expected = load_file(FOLDER / "expected.safetensors")
    target = moe_target(device=device.encode(), dtype=MOE_F32, threads=1, writable_weights=1)
    checkpoint = made("moe_checkpoint_open", bytes(FOLDER))
    model = made("moe_model_load", checkpoint, byref(target), None, None)
    stepper = made("moe_stepper_create", model, byref(Options(max_tokens=48, max_sequences=2)))
    info, page = Info(), PageLayout()
    call("moe_stepper_get_info", stepper, byref(info))
    call("moe_stepper_get_page_layout", stepper, c_size_t(0), byref(page))

    with torch.device(device):
        tensors = {
            name: torch.zeros(shape, dtype=torch.int32)
            for name, shape in zip(INDICES, SHAPES, strict=True)
        }
        tensors["logits"] = torch.empty(2, expected["logits"].shape[2])
        caches = torch.full((info.cache_count, 6, *page.shape[: page.rank]), torch.nan)
        workspace = torch.full((info.workspace_bytes,), 255, dtype=torch.uint8)
        norm = torch.zeros(load_file(FOLDER / "model.safetensors")["model.norm.weight"].shape)
    cache_views = [view(cache) for cache in caches]
    step = Step(
        **{name: ctypes.pointer(view(tensor)) for name, tensor in tensors.items()},
        caches=(DLTensor * len(caches))(*cache_views),
        cache_count=len(caches),
        workspace=workspace.data_ptr(),
        workspace_bytes=len(workspace),
    )

    def run():
        call("moe_stepper_run", stepper, byref(step))

    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step.stream = torch.cuda.current_stream().cuda_stream
            run()
        run = graph.replay

    tensors["page_table"].copy_(torch.tensor([[5, 0, 3], [2, 4, 1]]))
    for first, end in (((0, 0), (20, 17)), ((20, 17), (21, 35))):
        ids = torch.cat([expected["input_ids"][s, first[s] : end[s]] for s in range(2)])
        added = torch.tensor(end) - torch.tensor(first)
        tensors["input_ids"].fill_(-1)[: len(ids)].copy_(ids)
        tensors["new_tokens"].copy_(added)
        tensors["lengths"].copy_(torch.tensor(end))
        tensors["output_rows"].copy_(added.cumsum(0) - 1)
        run()
        wanted = torch.stack([expected["logits"][s, end[s] - 1] for s in range(2)])
        assert_near(tensors["logits"].cpu(), wanted, 1e-4, f"logits up to {end}")

    call("moe_model_update_weight", model, b"final_norm", byref(view(norm)), None)
    run()
    assert not tensors["logits"].any()
    for kind, handle in (("stepper", stepper), ("model", model), ("checkpoint", checkpoint)):
        ctypes.CFUNCTYPE(None)((f"moe_{kind}_free", library()))(handle)
