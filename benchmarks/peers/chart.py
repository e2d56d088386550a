"""Draws calls a second as an SVG: python -m benchmarks.peers.chart SAMPLES.json OUT.svg"""

import json
import statistics
import sys
from pathlib import Path

from benchmarks.peers.contestants import NAMES, ON_TEMPORAL, OURS, PEERS

LABELS, BARS, ROW = 310, 380, 20


def draw(samples):
    rates = {
        scenario: {name: statistics.median(figures["calls/s"][name]) for name in (OURS, *PEERS)}
        for scenario, figures in samples.items()
    }
    scale = BARS / max(rate for by_name in rates.values() for rate in by_name.values())
    parts, y = ['<text x="10" y="22">Calls a second. Pale bars do not use Temporal.</text>'], 30
    for scenario, by_name in rates.items():
        y += ROW + 8
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{scenario}</text>')
        for name, rate in by_name.items():
            y += ROW
            colour = "#155e54" if name == OURS else "#8a9490" if name in ON_TEMPORAL else "#d5dad7"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{NAMES[name]}</text>',
                f'<rect x="{LABELS}" y="{y - 12}" width="{rate * scale:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LABELS + rate * scale + 6:.0f}" y="{y}">{rate:.0f}</text>',
            ]
    size = f'width="{LABELS + BARS + 50}" height="{y + 14}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())))
