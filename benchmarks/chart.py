"""Draws the ratios in race.py's results: chart.py < results.jsonl > chart.svg"""

import html
import json
import math
import sys
from collections import defaultdict

COLOURS = {
    "prefill": "#2166ac",
    "decode": "#e08214",
    "batch": "#1b7837",
    "long": "#762a83",
    "long-decode": "#b2182b",
    "agents": "#01665e",
}
WIDTH = 760
LEFT = 330
TOP = 44
BAR = 14


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def main() -> None:
    matches: dict[str, dict[str, float]] = defaultdict(dict)
    for result in map(json.loads, sys.stdin):
        title = f"{result['model'].split('/')[-1]}, {next(iter(result['tokens_per_second']))}"
        matches[title][result["workload"]] = result["ratio"]
    largest = math.ceil(max(ratio for ratios in matches.values() for ratio in ratios.values()))
    scale = (WIDTH - LEFT - 120) / largest

    shapes = [text(WIDTH / 2, 20, "Speed, as a multiple of the fastest rival's", "middle")]
    y = TOP
    for title, ratios in matches.items():
        shapes.append(text(LEFT - 10, y + len(ratios) * BAR / 2 + 4, title, "end"))
        for workload, ratio in ratios.items():
            size = f'width="{ratio * scale:.0f}" height="{BAR - 2}"'
            shapes.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{COLOURS[workload]}"/>')
            shapes.append(text(LEFT + ratio * scale + 6, y + BAR - 4, f"{ratio:.1f} {workload}"))
            y += BAR
        y += BAR
    level = f"M{LEFT + scale:.0f} {TOP - 6}V{y}"
    shapes.append(f'<path d="{level}" stroke="black" stroke-dasharray="3"/>')
    shapes.append(text(LEFT + scale, y + BAR, "level", "middle"))

    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 2 * BAR}"')
    print(
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    print(*shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
