#!/usr/bin/env python3
"""Draws what `layer_benchmark.py --json FILE` wrote as an SVG, and prints it as Markdown."""

import argparse
import json
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from _svg import FAINT_INK, GRID, INK, box, label, picture, text

OURS = "engine"
COLOURS = ("#0b5cad", "#e8913a", "#55b08a", "#cf8fbd", "#b9c0c8", "#7d8793", "#d6c552")
WIDTH, MARGIN = 880, 16
PANEL_WIDTH, PANEL_HEIGHT = (WIDTH - 2 * MARGIN) // 2, 204
AXIS_WIDTH, PLOT_HEIGHT = 44, 130
LEGEND_TOP, LEGEND_COLUMNS, LINE = 66, 3, 18
BEGIN, END = "<!-- draw_layer.py writes from here -->\n", "<!-- to here -->\n"
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Cell:
    shape: str
    tokens: int
    backward: bool
    floor_us: float
    layers: dict[str, dict[str, float]]

    def ratio(self, name: str) -> float:
        return self.layers[name]["us"] / self.floor_us

    def fastest(self) -> str:
        return min(self.layers, key=self.ratio)

    def work(self) -> str:
        return f"{self.tokens}{' with backward' * self.backward}"


class Report:
    def __init__(self, path: Path) -> None:
        self.setting = json.loads(path.read_bytes())
        self.cells = [Cell(**cell) for cell in self.setting["cells"]]
        names = (name for cell in self.cells for name in cell.layers)
        self.names = list(dict.fromkeys([OURS, *names]))
        self.shapes = list(dict.fromkeys(cell.shape for cell in self.cells))
        if not self.cells or any(OURS not in cell.layers for cell in self.cells):
            raise ValueError("the engine's times are missing")
        spans = [each["us"] for cell in self.cells for each in cell.layers.values()]
        rates = [self.setting["flops_per_us"], self.setting["bytes_per_us"]]
        if not all(0 < x < math.inf for x in [*spans, *rates, *(c.floor_us for c in self.cells)]):
            raise ValueError("a time or a rate is not a positive number")

    def fill(self, name: str) -> str:
        return f'fill="{COLOURS[self.names.index(name) % len(COLOURS)]}"'


def draw_bars(report: Report, cell: Cell, left: float, width: float, base: float) -> Iterator[str]:
    """Each layer keeps its place in a group, so a gap shows that it was not timed."""
    step = 0.84 * width / len(report.names)
    left += 0.08 * width
    for name in cell.layers:
        height = PLOT_HEIGHT / cell.ratio(name)
        x = left + step * report.names.index(name)
        yield box(x, base - height, step - 1, height, report.fill(name))
    top = base - PLOT_HEIGHT / cell.ratio(cell.fastest())
    yield text(left, top - 4, f"{1 / cell.ratio(OURS):.0%}", 'font-weight="600"', COLOURS[0])
    for line, words in enumerate([str(cell.tokens), *["+ backward"] * cell.backward]):
        yield label(left + 0.42 * width, base + 15 + 13 * line, words, "middle")


def draw_panel(report: Report, shape: str, left: float, top: float) -> Iterator[str]:
    cells = [cell for cell in report.cells if cell.shape == shape]
    start, width, base = left + AXIS_WIDTH, PANEL_WIDTH - AXIS_WIDTH - 8, top + 38 + PLOT_HEIGHT
    yield text(start, top + 12, shape, 'font-weight="600" font-size="13"')
    for share in (0, 0.5, 1):
        y = base - share * PLOT_HEIGHT
        yield box(start, y - 0.5, width, 1, f'fill="{GRID}"')
        yield label(start - 6, y + 4, f"{share:.0%}", "end")
    yield label(start - 6, base + 15, "tokens", "end")
    for place, cell in enumerate(cells):
        group = width / len(cells)
        yield from draw_bars(report, cell, start + place * group, group, base)


def draw(report: Report) -> str:
    title = f"One MoE layer in bf16 on an {report.setting['card']}"
    if skew := report.setting.get("skew"):
        title += f", with a skew of {skew}"
    measure = "Speed, where 100% is the card's rate for dense products or for copying memory."
    shapes = [
        text(MARGIN, 27, title, 'font-size="14" font-weight="600"'),
        text(MARGIN, 45, measure, fill=FAINT_INK),
    ]
    for place, name in enumerate(report.names):
        line, column = divmod(place, LEGEND_COLUMNS)
        x, y = MARGIN + 310 * column, LEGEND_TOP + LINE * line
        shapes += [box(x, y - 10, 12, 12, report.fill(name)), label(x + 17, y, name, "start", INK)]
    top = LEGEND_TOP + LINE * math.ceil(len(report.names) / LEGEND_COLUMNS)
    for place, shape in enumerate(report.shapes):
        line, column = divmod(place, 2)
        left = MARGIN + PANEL_WIDTH * column
        shapes += draw_panel(report, shape, left, top + PANEL_HEIGHT * line)
    return picture(WIDTH, top + PANEL_HEIGHT * math.ceil(len(report.shapes) / 2) + 6, shapes)


def table(heads: list[str], rows: list[list[str]]) -> str:
    def line(row: list[str]) -> str:
        return "| " + " | ".join(re.sub(r"([|<\[`\\])", r"\\\1", entry) for entry in row) + " |\n"

    return "".join(map(line, [heads, ["---"] * len(heads), *rows]))


def times(report: Report) -> str:
    def entry(cell: Cell, name: str) -> str:
        bold = "**" * (name == cell.fastest())
        return f"{bold}{cell.ratio(name):.2f}{bold}" if name in cell.layers else ""

    def microseconds(us: float) -> str:
        return f"{us:.1f}" if us < 100 else f"{us:.0f}"

    rows = [
        [cell.shape, cell.work(), *map(microseconds, (cell.floor_us, cell.layers[OURS]["us"]))]
        + [entry(cell, name) for name in report.names]
        for cell in report.cells
    ]
    return table(["Shape", "Tokens", "Floor, µs", f"{OURS}, µs", *report.names], rows)


def losses(report: Report) -> str:
    """The cells in which a peer is ahead, beside how far the rounds differ there."""
    rows = []
    for cell in (each for each in report.cells if each.fastest() != OURS):
        peer = cell.fastest()
        lead = cell.ratio(OURS) / cell.ratio(peer) - 1
        spread = max(cell.layers[name]["spread"] for name in (OURS, peer))
        rows.append([cell.shape, cell.work(), peer, f"{lead:.1%}", f"{spread:.1%}"])
    if not rows:
        return "No peer is ahead in any cell.\n" if len(report.names) > 1 else ""
    return table(["Shape", "Tokens", "Peer that is ahead", "By", "Rounds differ by"], rows)


def memory(report: Report) -> str:
    cells = [cell for cell in report.cells if cell.backward]
    rows = [
        [name, *(f"{c.layers[name]['kept_mib']:.0f}" if name in c.layers else "" for c in cells)]
        for name in report.names
        if any(name in cell.layers for cell in cells)
    ]
    heads = ["Kept for backward, MiB", *(f"{cell.shape}, {cell.tokens}" for cell in cells)]
    return table(heads, rows) if cells else ""


def markdown(report: Report) -> str:
    setting = report.setting
    spread = max(cell.layers[OURS]["spread"] for cell in report.cells)
    summary = (
        f"The card is an {setting['card']}, at {setting['flops_per_us'] / 1e6:.0f} TFLOP/s and "
        f"{setting['bytes_per_us'] / 1e6:.2f} TB/s. The engine's rounds differ\n"
        f"by up to {spread:.0%}. Under each name is its time over the floor, the best in bold.\n"
    )
    return "\n".join(filter(None, [summary, times(report), losses(report), memory(report)]))


def rewritten(page: Path, tables: str) -> bytes:
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"{page}: it needs a line {BEGIN.strip()} and then a line {END.strip()}")
    whole = f"{before}{BEGIN}\n{tables}\n{END}{after}".encode()
    return whole.replace(b"\n", b"\r\n") if b"\r\n" in page.read_bytes() else whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the SVG file")
    parser.add_argument("--page", type=Path, help="a Markdown file whose marked part is replaced")
    options = parser.parse_args()
    try:
        report = Report(options.figures)
        tables = markdown(report)
        files = {options.output: draw(report).encode()}
        if options.page:
            files[options.page] = rewritten(options.page, tables)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        sys.exit(str(error))
    except UnicodeDecodeError as error:
        sys.exit(f"a file is not UTF-8: {error}")
    except MALFORMED as error:
        sys.exit(f"{options.figures}: not a report of layer_benchmark.py ({error!r:.200})")
    print(tables, end="")


if __name__ == "__main__":
    main()
