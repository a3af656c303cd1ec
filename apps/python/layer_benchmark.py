#!/usr/bin/env python3
"""Times one bf16 MoE layer, router included, beside its rivals and the GPU's floor.

Prints each time over the floor as a Markdown table. Every layer is first checked against f32.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from layer_rivals import KNOWN, Rival, choose_experts, exact, find_rival
from torch import Tensor

from moe_engine.torch import moe

# Hidden size, width, experts and top-k.
SHAPES = {
    "qwen3-30b": (2048, 768, 128, 8),
    "olmoe": (2048, 1024, 64, 8),
    "mixtral": (4096, 14336, 8, 2),
    "deepseek-v3-ep8": (7168, 2048, 32, 8),
}
ROUNDS, RUNS = 5, 5
CHECKED_TOKENS, LARGEST_ERROR = 256, 0.02
# bf16 logits may choose otherwise where the last chosen expert leads the next by less.
CLEAR_LEAD = 0.05

Run = Callable[[], object]


@dataclass(frozen=True)
class Cell:
    shape: str
    tokens: int
    backward: bool
    floor_us: float
    us: dict[str, float]  # By layer; one that failed or does not train is missing.


def noise(*size: int) -> Tensor:
    return torch.randn(size, device="cuda", dtype=torch.bfloat16)


def microseconds(run: Run) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(RUNS + 1)]
    run()
    marks[0].record()
    for mark in marks[1:]:
        run()
        mark.record()
    marks[-1].synchronize()
    return 1000 * float(statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:])))


def measure_ceilings() -> dict[str, float]:
    """The best of a few short bursts, before the GPU is hot."""
    side = 8192
    a, b, memory = noise(side, side), noise(side, side), noise(2, 2**30)
    product = min(microseconds(lambda: torch.mm(a, b.T)) for _ in range(3))
    copy = min(microseconds(lambda: memory[0].copy_(memory[1])) for _ in range(3))
    return {"flops_per_us": 2 * side**3 / product, "bytes_per_us": memory.nbytes / copy}


class Workload:
    """A layer's weights. With `skew`, expert n's logit is lower by skew * ln(n)."""

    def __init__(self, shape: str, skew: float) -> None:
        self.hidden, self.width, self.experts, self.top_k = SHAPES[shape]
        sizes = ((self.hidden,), (2 * self.width, self.hidden), (self.hidden, self.width))
        router, w_in, w_out = (noise(self.experts, *size).div_(size[-1] ** 0.5) for size in sizes)
        self.weights = (router, w_in, w_out)
        handicaps = skew * torch.arange(1, self.experts + 1).log()
        router[:, -1] = handicaps.mean() - handicaps

    def batches(self, tokens: int) -> Tensor:
        """So many that the cache does not keep one's weights until it comes again."""
        x = noise(16 if tokens <= 128 else 2, tokens, self.hidden)
        x[..., -1] = 1
        return x

    def floor_us(self, batches: Tensor, ceilings: dict[str, float]) -> float:
        tokens, expert = batches.shape[1], 3 * self.hidden * self.width
        chosen = (choose_experts(x, self.weights[0], self.top_k)[0] for x in batches)
        touched = statistics.fmean(len(ids.unique()) for ids in chosen)
        elements = touched * expert + (self.experts + 2 * tokens) * self.hidden
        computing = 2 * tokens * self.top_k * expert / ceilings["flops_per_us"]
        return float(max(computing, 2 * elements / ceilings["bytes_per_us"]))

    def check(self, x: Tensor, y: Tensor) -> None:
        sample = slice(None, None, max(1, len(x) // CHECKED_TOKENS))
        x, y = x[sample], y[sample]
        best = (x.float() @ self.weights[0].float().T).topk(self.top_k + 1).values
        clear = best[:, -2] - best[:, -1] > CLEAR_LEAD
        wanted = exact(x, *self.weights, self.top_k)
        errors = (y - wanted).norm(dim=1) / wanted.norm(dim=1)
        if not (errors[clear] < LARGEST_ERROR).all():
            raise RuntimeError(f"a token's result is off by {errors[clear].max():.1%}")

    def forward(self, rival: Rival, batches: Tensor) -> Run:
        """A CUDA graph of all the batches."""
        inputs = [x.clone() for x in batches]

        def run() -> list[Tensor]:
            return [rival.layer(x, *self.weights, self.top_k) for x in inputs]

        run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = run()
        graph.replay()
        self.check(torch.cat(inputs), torch.cat(outputs))
        return lambda: (graph.replay(), inputs)

    def forward_and_backward(self, rival: Rival, batches: Tensor) -> Run:
        x, router, w_in, w_out = (t.detach().requires_grad_() for t in (batches[0], *self.weights))
        leaves = (x, router, w_in, w_out)
        self.check(batches[0], rival.layer(*leaves, self.top_k).detach())
        return lambda: torch.autograd.grad(rival.layer(*leaves, self.top_k), leaves, batches[1])


def time_in_turns(
    work: Workload, rivals: list[Rival], batches: Tensor, backward: bool
) -> dict[str, float]:
    prepare = work.forward_and_backward if backward else work.forward
    runs = {}
    for rival in (each for each in rivals if each.trains or not backward):
        try:
            runs[rival.name] = prepare(rival, batches)
        except Exception as error:  # The others' figures are still wanted.
            print(f"{rival.name} failed on {batches.shape[1]} tokens: {error}", file=sys.stderr)
    rounds = [{name: microseconds(run) for name, run in runs.items()} for _ in range(ROUNDS)]
    calls = 1 if backward else len(batches)
    return {name: statistics.median(each[name] for each in rounds) / calls for name in runs}


def measure(
    options: argparse.Namespace, rivals: list[Rival], ceilings: dict[str, float]
) -> Iterator[Cell]:
    for shape in options.shapes:
        work = Workload(shape, options.skew)
        for backward, counts in ((False, options.tokens), (True, options.backward_tokens)):
            for tokens in counts:
                torch.compiler.reset()
                batches = work.batches(tokens)
                floor = work.floor_us(batches, ceilings) * (3 if backward else 1)
                times = time_in_turns(work, rivals, batches, backward)
                yield Cell(shape, tokens, backward, floor, times)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--tokens", nargs="*", type=int, default=[1, 16, 128, 1024, 16384])
    parser.add_argument("--backward-tokens", nargs="*", type=int, default=[16384])
    parser.add_argument("--skew", type=float, default=0, help="makes low experts popular; try 0.5")
    parser.add_argument(
        "--rivals", nargs="*", default=["torch"], help=f"of {', '.join(KNOWN)}, or Python files"
    )
    parser.add_argument("--json", type=Path, help="a file for the figures")
    options = parser.parse_args()
    if min(options.tokens + options.backward_tokens, default=0) < 1:
        parser.error("give at least one count of tokens, and none below 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    try:
        options.rivals = [find_rival(name) for name in options.rivals]
    except (ImportError, OSError, KeyError) as error:
        parser.error(f"cannot load a rival: {error!r}")
    return options


def main() -> int:
    options = parse_options()
    rivals = [Rival("engine", moe), *options.rivals]
    torch.manual_seed(0)
    ceilings = measure_ceilings()
    setting = {"card": torch.cuda.get_device_name(), "torch": torch.__version__, **ceilings}
    print(setting, end="\n\n")
    names = [rival.name for rival in rivals]
    print_row("Shape", "Tokens", "Floor, µs", *names)
    print_row(*["---"] * (3 + len(names)))
    cells = []
    for cell in measure(options, rivals, ceilings):
        cells.append(asdict(cell))
        ratios = (f"{cell.us[n] / cell.floor_us:.2f}" if n in cell.us else "" for n in names)
        tokens = f"{cell.tokens}{', with backward' if cell.backward else ''}"
        print_row(cell.shape, tokens, f"{cell.floor_us:.1f}", *ratios)
        if options.json:
            report = {**setting, "skew": options.skew, "cells": cells}
            options.json.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    return 0 if all("engine" in cell["us"] for cell in cells) else 1


if __name__ == "__main__":
    sys.exit(main())
