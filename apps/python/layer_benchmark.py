#!/usr/bin/env python3
"""Times one bf16 MoE layer, router included, beside its rivals and the GPU's floor.

Prints each time over the floor as a Markdown table. Every layer is first checked against f32.
"""

import argparse
import json
import math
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
# Tokens whose last chosen expert leads the next by less are left out: bf16 may choose otherwise.
CLEAR_LEAD = 0.04

Run = Callable[[], object]


@dataclass(frozen=True)
class Trial:
    run: Run
    kept_mib: float = 0  # Between forward and backward.


@dataclass(frozen=True)
class Figures:
    us: float  # The median round's.
    spread: float  # By what share the slowest round exceeds the fastest.
    kept_mib: float


@dataclass(frozen=True)
class Cell:
    shape: str
    tokens: int
    backward: bool
    floor_us: float
    layers: dict[str, Figures]  # One that failed or does not train is missing.


def noise(*size: int) -> Tensor:
    return torch.randn(size, device="cuda", dtype=torch.bfloat16)


def sample(rows: Tensor) -> Tensor:
    return rows[:: max(1, len(rows) // CHECKED_TOKENS)]


def check(what: str, rows: Tensor, wanted: Tensor) -> None:
    """`wanted` is for the sample of the rows. A small row's error counts against a usual size."""
    sizes = wanted.norm(dim=1)
    error = ((sample(rows) - wanted).norm(dim=1) / sizes.maximum(sizes.mean())).max()
    if not error < LARGEST_ERROR:
        raise RuntimeError(f"a token's {what} is off by {error:.1%}")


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
        count = 16 if tokens <= 128 else 2
        x = noise(0, self.hidden)
        while len(x) < count * tokens:
            drawn = noise(count * tokens, self.hidden)
            drawn[:, -1] = 1
            best = (drawn.float() @ self.weights[0].float().T).topk(self.top_k + 1).values
            x = torch.cat([x, drawn[best[:, -2] - best[:, -1] > CLEAR_LEAD]])
        return x[: count * tokens].view(count, tokens, self.hidden)

    def floor_us(self, batches: Tensor, ceilings: dict[str, float]) -> float:
        tokens, expert = batches.shape[1], 3 * self.hidden * self.width
        chosen = (choose_experts(x, self.weights[0], self.top_k)[0] for x in batches)
        touched = statistics.fmean(len(ids.unique()) for ids in chosen)
        elements = touched * expert + (self.experts + 2 * tokens) * self.hidden
        computing = 2 * tokens * self.top_k * expert / ceilings["flops_per_us"]
        return float(max(computing, 2 * elements / ceilings["bytes_per_us"]))


class Forward:
    """The layer on all the batches, as one CUDA graph."""

    def __init__(self, work: Workload, batches: Tensor) -> None:
        self.work, self.calls = work, len(batches)
        self.inputs = [x.clone() for x in batches]
        self.wanted = exact(sample(batches.flatten(0, 1)), *work.weights, work.top_k)

    def prepare(self, rival: Rival) -> Trial:
        def run() -> list[Tensor]:
            return [rival.layer(x, *self.work.weights, self.work.top_k) for x in self.inputs]

        outputs, replay = run(), None
        if rival.captures:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                outputs = run()
            replay = graph.replay
            replay()
        check("result", torch.cat(outputs), self.wanted)
        return Trial(replay or run)


class ForwardAndBackward:
    """The layer on the first batch, and its gradients, with the second as the result's."""

    def __init__(self, work: Workload, batches: Tensor) -> None:
        self.top_k, self.upstream, self.calls = work.top_k, batches[1], 1
        self.leaves = [each.detach().requires_grad_() for each in (batches[0], *work.weights)]
        x = sample(batches[0]).float().requires_grad_()
        y = exact(x, *work.weights, work.top_k)
        (self.wanted,) = torch.autograd.grad(y, x, sample(self.upstream).float())

    def prepare(self, rival: Rival) -> Trial:
        x, router, w_in, w_out = self.leaves

        def forward() -> Tensor:
            return rival.layer(x, router, w_in, w_out, self.top_k)

        def run() -> list[Tensor]:
            return list(torch.autograd.grad(forward(), self.leaves, self.upstream))

        check("gradient", run()[0], self.wanted)
        before = torch.cuda.memory_allocated()
        y = forward()
        return Trial(run, (torch.cuda.memory_allocated() - before - y.nbytes) / 2**20)


def time_in_turns(task: Forward | ForwardAndBackward, rivals: list[Rival]) -> dict[str, Figures]:
    """Turns give all of them an equally hot GPU."""
    trials = {}
    for rival in rivals:
        try:
            trials[rival.name] = task.prepare(rival)
        except Exception as error:  # The others' figures are still wanted.
            print(f"{rival.name} failed: {error!r}", file=sys.stderr)
    rounds: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(ROUNDS):
        for name, trial in trials.items():
            rounds[name].append(microseconds(trial.run) / task.calls)
    return {
        name: Figures(statistics.median(times), max(times) / min(times) - 1, trials[name].kept_mib)
        for name, times in rounds.items()
    }


def measure(
    options: argparse.Namespace, rivals: list[Rival], ceilings: dict[str, float]
) -> Iterator[Cell]:
    trainers = [rival for rival in rivals if rival.trains]
    for shape in options.shapes:
        work = Workload(shape, options.skew)
        for backward, counts in ((False, options.tokens), (True, options.backward_tokens)):
            for tokens in counts:
                torch.compiler.reset()
                batches = work.batches(tokens)
                floor = work.floor_us(batches, ceilings) * (3 if backward else 1)
                task = (ForwardAndBackward if backward else Forward)(work, batches)
                layers = time_in_turns(task, trainers if backward else rivals)
                yield Cell(shape, tokens, backward, floor, layers)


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
    if not math.isfinite(options.skew):
        parser.error("--skew must be a finite number")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    try:
        options.rivals = [find_rival(name) for name in options.rivals]
    except (ImportError, OSError, KeyError) as error:
        parser.error(f"cannot load a rival: {error!r}")
    names = ["engine", *(rival.name for rival in options.rivals)]
    if len(set(names)) < len(names):
        parser.error(f"each layer needs a name of its own, but they are {', '.join(names)}")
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
        ratios = {name: f"{each.us / cell.floor_us:.2f}" for name, each in cell.layers.items()}
        tokens = f"{cell.tokens}{', with backward' if cell.backward else ''}"
        print_row(cell.shape, tokens, f"{cell.floor_us:.1f}", *(ratios.get(n, "") for n in names))
        if options.json:
            report = {**setting, "skew": options.skew, "cells": cells}
            options.json.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    return 0 if all("engine" in cell["layers"] for cell in cells) else 1


if __name__ == "__main__":
    sys.exit(main())
