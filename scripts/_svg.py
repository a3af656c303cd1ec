"""What the drawing scripts share."""

from collections.abc import Iterable
from html import escape

# A picture brings its own background, so that it reads the same on light and dark pages.
PAPER, BORDER, GRID, INK, FAINT_INK = "#ffffff", "#d0d7de", "#e6eaef", "#1f2328", "#59636e"


def text(x: float, y: float, words: str, style: str = "", fill: str = INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{fill}" {style}>{escape(words)}</text>'


def label(x: float, y: float, words: str, anchor: str, fill: str = FAINT_INK) -> str:
    return text(x, y, words, f'text-anchor="{anchor}"', fill)


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {style}/>'


def picture(width: int, height: int, shapes: Iterable[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
            'font-size="12">',
            box(0.5, 0.5, width - 1, height - 1, f'rx="6" fill="{PAPER}" stroke="{BORDER}"'),
            *shapes,
            "</svg>\n",
        ]
    )
