#!/usr/bin/env python3
"""Draws a window of a trace, as `engine ... --trace FILE` writes it, as a small SVG."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from _svg import FAINT_INK, GRID, box, picture, text

WIDTH = 880
MARGIN = 16
PLOT_LEFT = 96
PLOT_WIDTH = WIDTH - PLOT_LEFT - MARGIN
LANE_HEIGHT = 30
LANE_GAP = 6
RANK_HEADING = 22
LABEL_SIZES = (11, 9)
CHARACTER_WIDTH = 0.53  # Of the font's size, on average.
STREAMS = ("compute", "collective")

CHUNK_COLOURS = (
    "#8ec3f0",
    "#f6bd7c",
    "#97d6a8",
    "#e9a6c9",
    "#c1b3f0",
    "#ece083",
    "#8ad8d8",
    "#d3b8a0",
)


@dataclass(frozen=True)
class Slice:
    name: str
    rank: int
    stream: str
    chunk: int
    start: float  # In microseconds, as is the end.
    end: float


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    def x(self, time: float) -> float:
        share = (time - self.start) / (self.end - self.start)
        return PLOT_LEFT + PLOT_WIDTH * min(max(share, 0), 1)


def read_slices(path: Path) -> list[Slice]:
    return [
        Slice(e["name"], e["pid"], e["cat"], e["args"]["chunk"], e["ts"], e["ts"] + e["dur"])
        for e in json.loads(path.read_text())["traceEvents"]
        if e["ph"] == "X"
    ]


def colour(chunk: int) -> str:
    return f'fill="{CHUNK_COLOURS[chunk % len(CHUNK_COLOURS)]}" rx="2"'


def label_for(name: str, width: float) -> tuple[str, int] | None:
    """The name or, failing that, its last words, with the size at which they fit."""
    words = name.split("_")
    for size in LABEL_SIZES:
        for first in range(len(words)):
            label = "_".join(words[first:])
            if len(label) * CHARACTER_WIDTH * size + 2 <= width:
                return label, size
    return None


def draw_lane(stream: str, slices: list[Slice], window: Window, top: float) -> Iterator[str]:
    baseline = top + LANE_HEIGHT / 2 + 4
    yield text(PLOT_LEFT - 10, baseline, stream, 'text-anchor="end"')
    for piece in slices:
        left = window.x(piece.start)
        width = max(window.x(piece.end) - left - 0.8, 0.5)  # The gap parts it from the next.
        yield box(left, top, width, LANE_HEIGHT, colour(piece.chunk))
        if fitting := label_for(piece.name, width):
            label, size = fitting
            style = f'text-anchor="middle" font-size="{size}"'
            yield text(left + width / 2, baseline, label, style)


def draw_axis(window: Window, top: float, bottom: float) -> Iterator[str]:
    """Times count from the window's start."""
    length = window.end - window.start
    power = 10.0 ** math.floor(math.log10(length / 8))
    step = next(power * factor for factor in (1, 2, 5, 10) if length / (power * factor) <= 8)
    unit, scale = ("ms", 1000) if length >= 2000 else ("µs", 1)
    for tick in range(int(length / step) + 1):
        x = window.x(window.start + tick * step)
        yield box(x - 0.5, top, 1, bottom - top, f'fill="{GRID}"')
        anchor = "end" if x > WIDTH - 2 * MARGIN else "middle"
        words = f"{tick * step / scale:g} {unit}"
        yield text(x, bottom + 15, words, f'text-anchor="{anchor}"', FAINT_INK)


def draw_legend(chunks: list[int], baseline: float) -> Iterator[str]:
    for place, chunk in enumerate(chunks):
        left = PLOT_LEFT + 84 * place
        yield box(left, baseline - 10, 12, 12, colour(chunk))
        yield text(left + 17, baseline, f"chunk {chunk}", fill=FAINT_INK)


def draw(slices: list[Slice], window: Window, title: str) -> str:
    top = MARGIN + (26 if title else 0)
    shapes = [text(MARGIN, MARGIN + 12, title, 'font-size="14" font-weight="600"')] if title else []
    ranks = sorted({piece.rank for piece in slices})
    y = top
    for rank in ranks:
        if len(ranks) > 1:
            shapes.append(text(MARGIN, y + 15, f"rank {rank}", 'font-weight="600"'))
            y += RANK_HEADING
        for stream in STREAMS:
            lane = [piece for piece in slices if (piece.rank, piece.stream) == (rank, stream)]
            shapes += draw_lane(stream, lane, window, y)
            y += LANE_HEIGHT + LANE_GAP
    shapes[:0] = draw_axis(window, top - 4, y)
    y += 15
    if len(chunks := sorted({piece.chunk for piece in slices})) > 1:
        y += 24
        shapes += draw_legend(chunks, y)
    return picture(WIDTH, y + MARGIN, shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the SVG file")
    parser.add_argument("--ranks", type=int, nargs="+", default=[0], help="default: 0")
    parser.add_argument("--start", type=float, default=-math.inf, help="in µs of the trace")
    parser.add_argument("--end", type=float, default=math.inf, help="in µs of the trace")
    parser.add_argument("--title", default="")
    options = parser.parse_args()

    try:
        slices = [
            piece
            for piece in read_slices(options.trace)
            if piece.rank in options.ranks
            and max(piece.start, options.start) < min(piece.end, options.end)
        ]
        if not slices:
            sys.exit(f"{options.trace}: those ranks have no slice in that window")
        window = Window(
            max(options.start, min(piece.start for piece in slices)),
            min(options.end, max(piece.end for piece in slices)),
        )
        options.output.write_text(draw(slices, window, options.title), encoding="utf-8")
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{options.trace}: not a trace of the engine ({error!r})")


if __name__ == "__main__":
    main()
