#!/usr/bin/env python3
"""Draws the loss in a log, as `engine train ... --log FILE` writes it, as a small SVG."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from _svg import GRID, INK, label, picture

WIDTH, HEIGHT = 720, 340
LEFT, RIGHT, TOP, BOTTOM = 48, WIDTH - 28, 44, HEIGHT - 40
MOST_POINTS = 200

CURVES = (("loss", "training", "#2f7fc9"), ("eval_loss", "held out", "#d9730d"))

Point = tuple[float, float]


def thinned(points: list[Point]) -> list[Point]:
    """The means of equal runs of points."""
    size = max(1, math.ceil(len(points) / MOST_POINTS))
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [(fmean(x for x, _ in run), fmean(y for _, y in run)) for run in runs]


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    rough = (high - low or 1) / 6
    power = 10 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / gap)
    return [gap * index for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def draw(curves: dict[str, list[Point]], title: str) -> Iterator[str]:
    xs, ys = zip(*(point for curve in curves.values() for point in curve), strict=True)
    steps, losses = ticks(0, max(xs)), ticks(min(ys), max(ys))

    def place(step: float, loss: float) -> Point:
        height = (loss - losses[0]) / (losses[-1] - losses[0])
        return LEFT + (RIGHT - LEFT) * step / steps[-1], BOTTOM - (BOTTOM - TOP) * height

    yield label(LEFT, 24, title, "start", INK)
    for loss in losses:
        y = place(0, loss)[1]
        yield f'<path d="M{LEFT} {y:.1f}H{RIGHT}" stroke="{GRID}"/>'
        yield label(LEFT - 8, y + 4, f"{loss:g}", "end")
    for step in steps:
        yield label(place(step, 0)[0], BOTTOM + 16, f"{step:g}", "middle")
    yield label((LEFT + RIGHT) / 2, BOTTOM + 32, "step", "middle")
    for index, (key, name, colour) in enumerate(CURVES):
        if not curves[key]:
            continue
        points = [place(*point) for point in curves[key]]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
        yield f'<circle cx="{points[-1][0]:.1f}" cy="{points[-1][1]:.1f}" r="3" fill="{colour}"/>'
        ending = f"{name}, ending at {curves[key][-1][1]:.2f}"
        yield label(RIGHT, TOP + 18 * (index + 1), ending, "end", colour)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--title", default="Cross entropy, in nats a token")
    arguments = parser.parse_args()
    try:
        entries = [json.loads(line) for line in arguments.log.read_bytes().splitlines()]
        curves = {
            key: thinned(
                [(each["step"], each[key]) for each in entries if each.get(key) is not None]
            )
            for key, _, _ in CURVES
        }
        if not curves["loss"]:
            sys.exit(f"{arguments.log}: no step has a loss")
        arguments.output.write_text(picture(WIDTH, HEIGHT, draw(curves, arguments.title)), "utf-8")
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, AttributeError) as error:
        sys.exit(f"{arguments.log}: not a log of `engine train`: {error}")


if __name__ == "__main__":
    main()
