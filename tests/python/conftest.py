"""The devices to test on. A case that needs a GPU has cuda in its name."""

import functools
import os

import pytest
import torch

import moe_engine
from support import FIXTURES

# The operands are tiny, and threads that wait for each other are slow on a busy machine.
torch.set_num_threads(1)


@functools.cache
def why_no_gpu():
    try:
        moe_engine.Model(FIXTURES / "mixtral", device="cuda")
    except moe_engine.NotFoundError as cause:
        return str(cause).partition(" (")[0]
    return None if torch.cuda.is_available() else "PyTorch sees none"


@pytest.fixture
def cuda():
    if cause := why_no_gpu():
        report = pytest.fail if os.environ.get("ENGINE_REQUIRE_GPU") == "1" else pytest.skip
        report(f"no cuda device: {cause}")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
