"""A model on the processes of torch.distributed, against transformers."""

import json
import os
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

import moe_engine
from support import FIXTURES, ROOT

FOLDER = FIXTURES / "olmoe"

# Rank 1 leaves before the last call.
RANK = """
import contextlib, json, sys
import torch.distributed as dist
from safetensors.numpy import load_file
import moe_engine

folder, store, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
expected = load_file(f"{folder}/expected.safetensors")
ids = expected["input_ids"]
model = moe_engine.Model(folder, device="cpu", dtype="f32", threads=1, tensor_parallel=2)
report = {
    "error": float(abs(model.logits(ids) - expected["logits"]).max()),
    "greedy": model.generate(ids[0, :8], max_tokens=16).ids,
    "sampled": model.generate(ids[0, :8], max_tokens=16, temperature=2).ids,
}
try:
    model.generate([rank])
except moe_engine.InvalidArgumentError as cause:
    report["refusal"] = str(cause)
try:
    moe_engine.Model(folder, device="cpu", tensor_parallel=2, peer_memory="on")
except moe_engine.UnsupportedError as cause:
    report["peer_memory"] = str(cause)
if rank == 0:
    with contextlib.suppress(moe_engine.UnavailableError):
        report["alone"] = model.generate([5]).ids
print(json.dumps(report))
"""


def test_a_team_of_processes_computes_as_transformers_does(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "apps/python"), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", RANK, FOLDER, tmp_path / "store"]
    ranks = [
        subprocess.Popen([*command, rank], env=environment, stdout=subprocess.PIPE) for rank in "01"
    ]
    try:
        first, second = (json.loads(rank.communicate(timeout=120)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert first == second
    assert first["error"] < 1e-4
    assert first["greedy"] == load_file(FOLDER / "expected.safetensors")["greedy"].tolist()
    assert "one tensor team" in first["refusal"]
    assert "peer memory was asked for" in first["peer_memory"]


def test_a_team_needs_a_process_group():
    with pytest.raises(moe_engine.InvalidArgumentError, match="init_process_group"):
        moe_engine.Model(FOLDER, tensor_parallel=2)
    with pytest.raises(moe_engine.InvalidArgumentError, match="tensor_parallel is 0"):
        moe_engine.Model(FOLDER, tensor_parallel=0)
    with pytest.raises(moe_engine.InvalidArgumentError, match="peer_memory is 'yes'"):
        moe_engine.Model(FOLDER, peer_memory="yes")
