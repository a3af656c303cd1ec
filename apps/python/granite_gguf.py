"""Writes a Granite MoE checkpoint as a bf16 GGUF file without a tokenizer, for llama-bench."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# Of 16-bit words, since NumPy has no bf16.
Bits = Any

NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}


def read_tensors(folder: Path) -> dict[str, Bits]:
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(bytes(data[:8]), "little")
        header = json.loads(bytes(data[8:start]))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} in {path} is {entry['dtype']}, expected BF16")
            first, end = (start + offset for offset in entry["data_offsets"])
            tensors[name] = data[first:end].view(np.uint16).reshape(entry["shape"])
    return tensors


def widened(bits: Bits) -> Bits:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def interleaved(projection: Bits, heads: int) -> Bits:
    """llama.cpp's RoPE turns neighbours, where transformers' turns the halves of a head."""
    halves = projection.reshape(heads, 2, -1, projection.shape[-1])
    return halves.swapaxes(1, 2).reshape(projection.shape)


def layer_tensors(layer: dict[str, Bits], config: dict[str, Any]) -> Iterator[tuple[str, Bits]]:
    for theirs, ours in NORMS.items():
        yield ours, widened(layer[theirs])
    yield "attn_q", interleaved(layer["self_attn.q_proj"], config["num_attention_heads"])
    yield "attn_k", interleaved(layer["self_attn.k_proj"], config["num_key_value_heads"])
    yield "attn_v", layer["self_attn.v_proj"]
    yield "attn_output", layer["self_attn.o_proj"]
    yield "ffn_gate_inp", widened(layer["block_sparse_moe.router.layer"])
    gates, ups = np.split(layer["block_sparse_moe.input_linear"], 2, axis=1)
    yield "ffn_gate_exps", gates
    yield "ffn_up_exps", ups
    yield "ffn_down_exps", layer["block_sparse_moe.output_linear"]


def model_tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, Bits]]:
    tensors = {name.removesuffix(".weight"): bits for name, bits in read_tensors(folder).items()}
    yield "token_embd", tensors["model.embed_tokens"]
    yield "output_norm", widened(tensors["model.norm"])
    if not config["tie_word_embeddings"]:
        yield "output", tensors["lm_head"]
    for index in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{index}."
        layer = {name.removeprefix(prefix): bits for name, bits in tensors.items()}
        for name, values in layer_tensors(layer, config):
            yield f"blk.{index}.{name}", values


def describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_expert_count(config["num_local_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def write_gguf(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "granitemoe":
        raise ValueError(f"{folder} holds a {config['model_type']} model, expected granitemoe")
    writer = gguf.GGUFWriter(target, "granitemoe")
    describe(writer, config)
    for name, values in model_tensors(folder, config):
        kind = gguf.GGMLQuantizationType.BF16 if values.dtype == np.uint16 else None
        writer.add_tensor(f"{name}.weight", values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
