"""Times torch._grouped_mm in bf16 beside `engine bench gemm`, on the same shapes and GPU.

    python apps/python/gemm_peer.py [--engine build/bin/engine] [--rounds 3] [--shape GxMxNxK ...]

The two take turns, since a GPU's clock follows its temperature. Each figure is the median of the
rounds. A round of the peer is timed as the engine's is: the median of nine replays of a CUDA graph.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict

import torch

Shape = tuple[int, int, int, int]

REPLAYS = 9
REPLAY_MICROSECONDS = 2000


def time_peer(shape: Shape) -> float:
    """Microseconds of one product, with the groups' offsets on the device."""
    groups, rows, n, k = shape
    x = torch.randn(groups * rows, k, device="cuda", dtype=torch.bfloat16)
    weights = torch.randn(groups, n, k, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
    ends = rows * torch.arange(1, groups + 1, device="cuda", dtype=torch.int32)
    torch._grouped_mm(x, weights, offs=ends)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch._grouped_mm(x, weights, offs=ends)

    def replay(repeats: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            graph.replay()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / repeats)

    replay(1)
    repeats = min(max(int(REPLAY_MICROSECONDS / replay(1)), 1), 100)
    return statistics.median(replay(repeats) for _ in range(REPLAYS))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time torch._grouped_mm beside the engine.")
    parser.add_argument("--engine", default="engine", help="the engine binary")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shape", action="append", default=[], metavar="GxMxNxK")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    command = [options.engine, "bench", "gemm", "--device", "cuda", "--json"]
    command += [f"--shape={shape}" for shape in options.shape]
    times: dict[Shape, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        for cell in report["results"]:
            shape = (cell["groups"], cell["rows"], cell["n"], cell["k"])
            times[shape][cell["type"]].append(cell["us"])
        for shape, of_shape in times.items():
            of_shape["torch bf16"].append(time_peer(shape))
            torch.cuda.empty_cache()

    print(f"{report['device_name']}, torch {torch.__version__}")
    print(f"{'groups x rows x N x K':26}{'':12}{'TFLOP/s':>9}{'least':>7}{'most':>7}{'x peer':>8}")
    for (groups, rows, n, k), of_shape in times.items():
        peer = statistics.median(of_shape["torch bf16"])
        for name, rounds in of_shape.items():
            us = statistics.median(rounds)
            rates = [2e-6 * groups * rows * n * k / t for t in (us, max(rounds), min(rounds))]
            print(
                f"{f'{groups}x{rows}x{n}x{k}':26}{name:12}"
                f"{rates[0]:9.0f}{rates[1]:7.0f}{rates[2]:7.0f}{peer / us:8.2f}"
            )


if __name__ == "__main__":
    main()
