"""Draws the pinned tables of CPU per record.

python3 benches/chart.py < docs/operating/performance.md > docs/pictures/performance.svg
"""

import re
import sys
from collections.abc import Iterator
from html import escape

TABLE = re.compile(r"^\| ([\w-]+) \| CPU ns per record \(range\) .*\n.*\n((?:\|.*\n)+)", re.MULTILINE)
COLOURS = {"bare loop": "#adb5bd", "inphase": "#1c7ed6", "Flink": "#868e96", "Processor API": "#868e96"}
WIDTH, LINE, BARS_START, BARS_WIDTH = 720, 20, 200, 460

Bars = list[tuple[str, float]]


def workloads(page: str) -> Iterator[tuple[str, Bars]]:
    for name, rows in TABLE.findall(page):
        cells = [[cell.strip() for cell in row.split("|")[1:]] for row in rows.splitlines()]
        yield name, [(contender, float(ratio)) for contender, _, ratio, *_ in cells if contender in COLOURS]


def text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y + 13}"{attributes}>{escape(words)}</text>'


def chart(groups: list[tuple[str, Bars]]) -> str:
    most = max(ratio for _, bars in groups for _, ratio in bars)
    shapes = [text(12, 10, "CPU per record on one core, against inphase. Shorter is better.", ' font-weight="bold"')]
    y = 2 * LINE
    for name, bars in groups:
        shapes.append(text(12, y, name, ' font-weight="bold"'))
        for contender, ratio in bars:
            width = round(BARS_WIDTH * ratio / most)
            shapes.append(text(BARS_START - 8, y, contender, ' text-anchor="end"'))
            shapes.append(f'<rect x="{BARS_START}" y="{y}" width="{width}" height="16" fill="{COLOURS[contender]}"/>')
            shapes.append(text(BARS_START + width + 6, y, f"{ratio:.2f}"))
            y += LINE
        y += LINE // 2
    frame = f'width="{WIDTH}" height="{y}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {frame} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(list(workloads(sys.stdin.read()))))
