"""Loading and generating, against what transformers computes from the same folders."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import moe_engine
from support import FAMILIES, FIXTURES

GRANITE = FIXTURES / "granitemoe"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße?"}]


@pytest.fixture(scope="module")
def model():
    return moe_engine.Model(GRANITE, device="cpu", dtype="f32")


@pytest.fixture(scope="module")
def their_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(GRANITE)


def their_answer(prompt, count):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    ids = theirs.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return ids[0, len(prompt) :].tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_greedy_ids_are_transformers(family, device):
    expected = load_file(FIXTURES / family / "expected.safetensors")
    ids, logits = expected["input_ids"], expected["logits"]
    model = moe_engine.Model(FIXTURES / family, device=device, dtype="f32")
    assert (model.device, model.info.family) == (device, family)
    np.testing.assert_allclose(model.logits(ids), logits, atol=1e-4, strict=True)
    np.testing.assert_allclose(model.logits(ids[1].tolist()), logits[1], atol=1e-4, strict=True)
    answer = model.generate(ids[0, :8], max_tokens=16)
    assert (answer.ids, answer.finish) == (expected["greedy"].tolist(), "length")


def test_a_text_is_continued_as_by_transformers(model, their_tokenizer):
    prompt = their_tokenizer.encode("Once upon a time")
    assert model.tokenizer.encode("Once upon a time") == prompt
    assert model.tokenizer.decode(prompt) == their_tokenizer.decode(prompt)
    answer = model.generate("Once upon a time", max_tokens=12)
    assert answer.ids == their_answer(prompt, 12)
    assert str(answer) == their_tokenizer.decode(answer.ids)


def test_a_chat_is_answered_as_by_transformers(model, their_tokenizer):
    prompt = their_tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert model.tokenizer.encode_chat(MESSAGES) == prompt
    answer = model.chat(MESSAGES, max_tokens=12)
    assert answer.ids == their_answer(prompt, 12)
    assert "".join(model.stream_chat(MESSAGES, max_tokens=12)) == their_tokenizer.decode(answer.ids)


def test_a_reasoning_effort_is_written_as_by_transformers(model, tmp_path):
    folder = shutil.copytree(GRANITE, tmp_path / "harmony")
    shutil.copy(FIXTURES.parent / "text/templates/harmony.jinja", folder / "chat_template.jinja")
    ours = moe_engine.Model(folder, device="cpu", dtype="f32")
    prompt = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "assistant", "content": ""}, MESSAGES[1]],
        add_generation_prompt=True,
        reasoning_effort="low",
    )["input_ids"]
    messages = [{"role": "assistant", "content": None}, MESSAGES[1]]
    assert ours.tokenizer.encode_chat(messages, reasoning_effort="low") == prompt
    with pytest.raises(moe_engine.InvalidArgumentError, match="unknown reasoning effort"):
        ours.chat(messages, reasoning_effort="most")
    with pytest.raises(moe_engine.UnsupportedError, match="no reasoning effort"):
        model.chat(MESSAGES, reasoning_effort="low")


def test_streams_compute_on_demand_and_apart(model):
    first, second = model.stream("a", max_tokens=40), model.stream("b", max_tokens=40)
    assert (first.ids, first.finish) == ([], None)
    start = next(first)
    assert 0 < len(first.ids) < 40
    assert "".join(second) == model.generate("b", max_tokens=40).text
    assert start + "".join(first) == first.text == model.generate("a", max_tokens=40).text


def test_a_stop_token_or_the_context_ends_an_answer(model):
    free = model.generate("a", max_tokens=6, stop_tokens=[]).ids
    kept = free[: free.index(free[-1])]
    stopped = model.generate("a", stop_tokens=[free[-1]])
    assert (stopped.ids, stopped.finish) == ([*kept, free[-1]], "stop")
    assert stopped.text == model.tokenizer.decode(kept)
    full = model.generate([7] * 509, stop_tokens=[])
    assert (len(full.ids), full.finish) == (3, "context")


def test_sampling_follows_the_seed_in_any_thread(model):
    def sample(seed, **options):
        return model.generate("a", max_tokens=20, temperature=2, seed=seed, **options).ids

    with ThreadPoolExecutor(3) as pool:
        one, again, other = pool.map(sample, [1, 1, 2])
    assert one == again != other
    assert sample(1, top_k=1) == sample(1, top_p=1e-6) == model.generate("a", max_tokens=20).ids


def test_sampling_without_a_seed_does_not_repeat(model):
    options = {"max_tokens": 20, "temperature": 100, "stop_tokens": []}
    assert model.generate("a", **options).ids != model.generate("a", **options).ids
    assert model.generate("a", seed=0, **options).ids == model.generate("a", seed=0, **options).ids


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([], {}, "0 tokens"),
        ([7] * 512, {}, "512 tokens"),
        ([267], {}, "267"),
        ([2**32 + 7], {}, "32 bits"),
        ([7], {"max_tokens": 0}, "max_tokens is 0"),
        ([7], {"temperature": -1}, "temperature"),
        ([7], {"top_p": 0}, "top_p is 0"),
        ([7], {"stop_tokens": [266, 267]}, "stop token id 267 .* 0 to 266"),
        ([7], {"stop_tokens": [-1]}, "stop token id -1"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_works(model, prompt, options, cause):
    with pytest.raises(moe_engine.InvalidArgumentError, match=cause):
        model.generate(prompt, **options)
    assert len(model.generate([7], max_tokens=1).ids) == 1


def test_wrong_types_are_refused(model):
    with pytest.raises(TypeError, match="unknown option 'max_new_tokens'"):
        model.generate([7], max_new_tokens=3)
    with pytest.raises(TypeError, match="float"):
        model.generate([7.5])
    with pytest.raises(ValueError, match="expected integers"):
        model.logits([7.5])


def test_text_does_not_pass_for_ids_nor_bytes_for_text(model):
    with pytest.raises(TypeError, match=r"stop token id '\.' is str, expected an integer"):
        model.generate("a", stop_tokens=["."])
    for stops in (".", b".", 7, None):
        with pytest.raises(TypeError, match=r"stop token ids .* expected a list of integers"):
            model.stream_chat(MESSAGES, stop_tokens=stops)
    for prompt in (b"abc", bytearray(b"abc"), None):
        with pytest.raises(TypeError, match="expected str or token ids"):
            model.generate(prompt)
    with pytest.raises(TypeError, match="the text is bytes"):
        model.tokenizer.encode(b"abc")
    with pytest.raises(TypeError, match="token ids are bytes"):
        model.tokenizer.decode(b"abc")


@pytest.mark.parametrize(
    ("messages", "error", "cause"),
    [
        ("hi", TypeError, r"messages is str, expected \[\{'role'"),
        (MESSAGES[1], TypeError, "messages is dict"),
        (["hi"], TypeError, r"messages\[0\] is str"),
        ([*MESSAGES, {"role": "user"}], moe_engine.InvalidArgumentError, r"\[2\] has no 'content'"),
        ([{"content": "hi"}], moe_engine.InvalidArgumentError, "has no 'role'"),
        ([{"role": "user", "content": None}], TypeError, r"\['content'\] is NoneType"),
        ([{"role": 1, "content": "hi"}], TypeError, r"\['role'\] is int"),
    ],
)
def test_a_malformed_message_is_named(model, messages, error, cause):
    with pytest.raises(error, match=cause):
        model.chat(messages)


def test_errors_carry_the_librarys_cause(tmp_path):
    with pytest.raises(moe_engine.NotFoundError, match="absent"):
        moe_engine.Model(tmp_path / "absent")
    with pytest.raises(moe_engine.InvalidArgumentError, match=r"tpu.*expected auto, cpu"):
        moe_engine.Model(GRANITE, device="tpu")
    with pytest.raises(moe_engine.NotFoundError, match="tokenizer"):
        moe_engine.Model(FIXTURES / "mixtral", device="cpu").generate("text")
    weights = shutil.copytree(GRANITE, tmp_path / "cut") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(moe_engine.CorruptError, match=r"model\.safetensors"):
        moe_engine.Model(weights.parent)


def test_the_library_logs_through_logging(caplog):
    with caplog.at_level(logging.INFO, "moe_engine"):
        model = moe_engine.Model(GRANITE)
    assert ("using the CPU" in caplog.text) == (model.device == "cpu")
