#!/usr/bin/env python3
"""Times prefill and decode of a Granite MoE model on the CPU, in turns with llama.cpp.

Prints tokens/s as a Markdown table: the median of the rounds, and in brackets the engine's over
that. It needs `pip install gguf huggingface_hub`, and llama.cpp's programs, for example from
`micromamba create -p llama -c conda-forge 'llama.cpp=*=cpu*'`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

# llama.cpp's type with the same bits a weight and the same groups.
PEER_TYPES = {"bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
# The engine packs only the experts.
EXPERTS_ONLY = (
    *("--tensor-type", "attn_=bf16"),
    *("--token-embedding-type", "bf16"),
    *("--output-tensor-type", "bf16"),
)


@dataclass
class Row:
    """One program on one file, with the tokens/s of each round."""

    weights: str
    program: str
    file: Path
    build: str = ""
    flash_attention: dict[str, int] = field(default_factory=dict)
    prefill: list[float] = field(default_factory=list)
    decode: list[float] = field(default_factory=list)


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def made(path: Path, write: Callable[[Path], object]) -> Path:
    """A file from an earlier run is kept, and one that was cut short is never taken for whole."""
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        unfinished = path.with_stem("unfinished")
        write(unfinished)
        unfinished.rename(path)
    return path


def find_model(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download  # Here, so that --help needs no package.

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))


def make_rows(args: argparse.Namespace, source: Path, weights: str) -> list[Row]:
    """The engine's row comes first."""
    from granite_gguf import write_gguf  # Here, so that --help needs no package.

    folder = args.files / Path(args.model).resolve().name
    folder.mkdir(parents=True, exist_ok=True)

    packing = () if weights == "bf16" else ("--quantize", weights)
    write = partial(run, args.engine, "import", source, *packing, "-o")
    ours = Row(weights, "engine", made(folder / f"{weights}.moe", write))
    wide = made(folder / "BF16.gguf", partial(write_gguf, source))
    if not packing:
        return [ours, Row(weights, "llama.cpp BF16", wide)]

    kind = PEER_TYPES[weights]

    def peer(label: str, *options: str) -> Row:
        quantise = partial(run, args.llama / "llama-quantize", *options, wide)
        file = made(folder / f"{kind}-{label}.gguf", lambda path: quantise(path, kind))
        return Row(weights, f"llama.cpp {kind} {label}", file)

    rows = [ours, peer("experts", *EXPERTS_ONLY)]
    return [*rows, peer("throughout")] if args.throughout else rows


def read_through(path: Path) -> None:
    """Brings a file back to the page cache, which the others may have pushed it out of."""
    with path.open("rb", buffering=0) as file:
        piece = bytearray(1 << 24)
        while file.readinto(piece):
            pass


def time_engine(args: argparse.Namespace, row: Row) -> None:
    sizes = ("--prefill", f"1x{args.prompt}", "--context", args.context)
    options = ("--decode-steps", args.steps, "--device", "cpu", "--threads", args.threads)
    report = json.loads(run(args.engine, "bench", "model", row.file, *sizes, *options, "--json"))
    row.build = report["device_name"]
    row.prefill.append(report["prefill"][0]["tokens_per_second"])
    row.decode.append(report["decode"][0]["tokens_per_second"])


def time_peer(args: argparse.Namespace, row: Row) -> None:
    """The first round finds out for each phase whether flash attention is quicker."""

    def rate(phase: str, *sizes: object) -> float:
        flash = row.flash_attention.get(phase, "0,1")
        options = ("-t", args.threads, "-ngl", 0, "-fa", flash, "-r", 1, "-o", "json")
        tests = json.loads(run(args.llama / "llama-bench", "-m", row.file, *sizes, *options))
        best = max(tests, key=lambda test: test["avg_ts"])
        row.flash_attention[phase] = int(best["flash_attn"])
        row.build = f"{best['build_number']} ({best['build_commit']}), {best['backends']}"
        return float(best["avg_ts"])

    row.prefill.append(rate("prefill", "-p", args.prompt, "-n", 0))
    row.decode.append(rate("decode", "-p", 0, "-n", args.steps, "-d", args.context))


def print_rows(rows: list[Row]) -> None:
    def cell(rounds: list[float], ours: list[float]) -> str:
        rate = statistics.median(rounds)
        return f"{rate:.1f}" + (
            "" if rounds is ours else f" ({statistics.median(ours) / rate:.2f})"
        )

    for row in rows:
        cells = cell(row.prefill, rows[0].prefill), cell(row.decode, rows[0].decode)
        print(f"| {row.weights} | {row.program} | {' | '.join(cells)} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("llama", type=Path, help="the folder that holds llama-bench and llama-quantize")
    add("--engine", type=Path, default=Path("build/bin/engine"))
    add("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="a name or a folder")
    add("--files", type=Path, default=Path("build/cpu_benchmark"), help="keeps the models")
    add("--weights", nargs="+", choices=list(PEER_TYPES), default=list(PEER_TYPES))
    add("--throughout", action="store_true", help="add GGUF files with all matrices quantised")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--prompt", type=positive, default=512, help="tokens of the prefill")
    add("--context", type=positive, default=512, help="tokens before decode")
    add("--steps", type=positive, default=32, help="of decode")
    add("--rounds", type=positive, default=3)
    add("--json", type=Path, help="write every round's figures here")
    args = parser.parse_args()
    for program in (args.engine, args.llama / "llama-bench", args.llama / "llama-quantize"):
        if not program.is_file():
            parser.error(f"{program} does not exist")
    return args


def main() -> None:
    args = parse_arguments()
    try:
        source = find_model(args.model)
        groups = [make_rows(args, source, weights) for weights in args.weights]
    except (ImportError, OSError, ValueError) as error:
        sys.exit(str(error))
    print("| Weights | Program | Prefill | Decode |\n|---|---|---|---|")
    for rows in groups:
        for row in rows * args.rounds:
            read_through(row.file)
            (time_engine if row is rows[0] else time_peer)(args, row)
        print_rows(rows)
    if args.json:
        report = {"settings": vars(args), "rows": [asdict(row) for rows in groups for row in rows]}
        args.json.write_text(json.dumps(report, indent=1, default=str) + "\n")


if __name__ == "__main__":
    main()
