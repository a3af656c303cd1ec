#!/usr/bin/env python3
"""Times a bf16 transformers model on a GPU, with its default experts and with ours.

The weights are random, in the shapes of published models, so nothing is downloaded.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from moe_engine.transformers import IMPLEMENTATION

CONFIGS: dict[str, dict[str, Any]] = {
    "granite-1b-a400m": {
        "model_type": "granitemoe",
        "vocab_size": 49155,
        "hidden_size": 1024,
        "intermediate_size": 512,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 8,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": True,
    },
    "olmoe-1b-7b": {
        "model_type": "olmoe",
        "vocab_size": 50304,
        "hidden_size": 2048,
        "intermediate_size": 1024,
        "num_hidden_layers": 16,
        "num_attention_heads": 16,
        "num_experts": 64,
        "num_experts_per_tok": 8,
    },
}
# OLMoE's weights, gradients and optimiser state alone take 55 GB.
TRAINING_SEQUENCES = {"granite-1b-a400m": 4, "olmoe-1b-7b": 1}
SEQUENCES, LENGTH, PROMPT, NEW_TOKENS = 4, 4096, 128, 32


def compare(model: Any, label: str, tokens: int, work: Callable[[], object], repeats: int) -> None:
    """Runs `work` with each implementation in turn, and prints the medians after a first round."""
    default = model.get_experts_implementation()[""]
    spans: dict[str, list[float]] = {default: [], IMPLEMENTATION: []}
    peaks = {}
    for _ in range(repeats + 1):
        for implementation, seconds in spans.items():
            model.set_experts_implementation(implementation)
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.synchronize()
            start = time.perf_counter()
            work()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
            peaks[implementation] = torch.cuda.max_memory_allocated() / 2**30
    model.set_experts_implementation(default)

    rates = {name: tokens / statistics.median(seconds[1:]) for name, seconds in spans.items()}
    cells = (
        f"{name} {rates[name]:.0f} tokens/s (spread {max(seconds[1:]) / min(seconds[1:]) - 1:.0%}, "
        f"peak {peaks[name]:.1f} GiB)"
        for name, seconds in spans.items()
    )
    print(f"{label}: {', '.join(cells)}: {rates[IMPLEMENTATION] / rates[default]:.2f}x", flush=True)


def measure(name: str, repeats: int) -> None:
    config = transformers.AutoConfig.for_model(**CONFIGS[name])
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    ids = torch.randint(10, 40000, (SEQUENCES, LENGTH), device="cuda")

    with torch.no_grad():
        label = f"{name} prefill {SEQUENCES}x{LENGTH}"
        compare(model, label, ids.numel(), lambda: model(ids, logits_to_keep=1), repeats)
    for batch in (1, 64):
        prompts = ids.view(-1, PROMPT)[:batch]
        generate = functools.partial(
            model.generate,
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
        )
        compare(model, f"{name} decode batch {batch}", batch * NEW_TOKENS, generate, repeats)

    model.train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    rows = ids[: TRAINING_SEQUENCES[name]]

    def step() -> None:
        model(rows, labels=rows, use_cache=False).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    compare(model, f"{name} training {len(rows)}x{LENGTH}", rows.numel(), step, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(CONFIGS), choices=CONFIGS)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    torch.manual_seed(0)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    for name in arguments.models:
        measure(name, arguments.repeats)


if __name__ == "__main__":
    main()
