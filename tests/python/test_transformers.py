"""transformers' models with our experts, against the same with their own."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

import moe_engine
from moe_engine.transformers import use_experts
from support import FAMILIES, FIXTURES, assert_near


def load(family, device="cpu", dtype=torch.float32, experts="eager", **settings):
    return transformers.AutoModelForCausalLM.from_pretrained(
        FIXTURES / family, dtype=dtype, experts_implementation=experts, **settings
    ).to(device)


def recorded(family, name, device="cpu"):
    return load_file(FIXTURES / family / "expected.safetensors")[name].to(device)


def our_calls(tensor):
    """How many of our ops lie behind it."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return sum("moe_engine" in node.name() for node in seen)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_are_the_same(family, device):
    ids = recorded(family, "input_ids", device).long()
    theirs, ours = load(family, device), use_experts(load(family, device))
    # With the balance loss, except that transformers' own granitemoe fails to compute it.
    options = {"labels": ids, "output_router_logits": family != "granitemoe"}
    expected, got = theirs(ids, **options), ours(ids, **options)
    layers = sum(name.endswith("gate_up_proj") for name in theirs.state_dict())
    assert (our_calls(expected.loss), our_calls(got.loss)) == (0, layers)
    torch.testing.assert_close(got.logits, expected.logits, atol=1e-4, rtol=0)
    expected.loss.backward()
    got.loss.backward()
    for name, parameter in theirs.named_parameters():
        assert_near(ours.get_parameter(name).grad, parameter.grad, 1e-4, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_is_the_same(family, device):
    prompt = recorded(family, "input_ids", device)[:1, :8].long()
    ids = load(family, device, experts="moe_engine").generate(prompt, max_new_tokens=16)
    assert ids[0, 8:].tolist() == recorded(family, "greedy").tolist()


def test_the_model_keeps_its_state_and_can_go_back(tmp_path):
    model, ids = load("qwen2_moe"), torch.tensor([[3, 4]])
    before = model.state_dict(keep_vars=True)
    assert use_experts(model) is model
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[name] is before[name] for name in before)
    model.save_pretrained(tmp_path)
    assert "moe_engine" not in (tmp_path / "config.json").read_text()
    model.set_experts_implementation("eager")
    assert our_calls(model(ids).logits) == 0


def test_autocast_and_gradient_checkpointing(device):
    # Every expert is chosen, so that rounding cannot change the choice.
    theirs, ours = (load("granitemoe", device, num_experts_per_tok=5).train() for _ in range(2))
    use_experts(ours).gradient_checkpointing_enable()
    ids = recorded("granitemoe", "input_ids", device).long()
    theirs(ids, labels=ids).loss.backward()
    with torch.autocast(device, torch.bfloat16):
        loss = ours(ids, labels=ids, use_cache=False).loss
    loss.backward()
    for name, parameter in theirs.named_parameters():
        if "block_sparse_moe" in name:
            assert_near(ours.get_parameter(name).grad, parameter.grad, 0.05, name)


def test_a_whole_model_compiles_as_one_graph():
    torch.compiler.reset()
    model = torch.compile(use_experts(load("olmoe")), fullgraph=True, backend="eager")
    logits = model(recorded("olmoe", "input_ids").long(), use_cache=False).logits
    assert our_calls(logits) > 0
    torch.testing.assert_close(logits, recorded("olmoe", "logits"), atol=1e-4, rtol=0)


def gpt_oss():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 16, "num_local_experts": 4}
    config = transformers.GptOssConfig(num_hidden_layers=1, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: load("llama"), "LlamaForCausalLM has no experts"),
        (lambda: load("mixtral", hidden_act="gelu"), r"layers\.0\.mlp\.experts: .* is GELU"),
        (lambda: load("mixtral", dtype=torch.float16), r"weights are torch\.float16"),
        (gpt_oss, "biases"),
    ],
    ids=["dense", "gelu", "f16", "gpt_oss"],
)
def test_what_it_cannot_take_is_refused_and_left_as_it_was(make, cause):
    model = make()
    before = model.get_experts_implementation()
    with pytest.raises(moe_engine.UnsupportedError, match=cause):
        use_experts(model)
    assert model.get_experts_implementation() == before


def test_naming_the_implementation_does_not_skip_the_checks():
    model = load("mixtral", experts="moe_engine", hidden_act="gelu")
    with pytest.raises(moe_engine.UnsupportedError, match="expected SiLU"):
        model(torch.tensor([[3]]))
