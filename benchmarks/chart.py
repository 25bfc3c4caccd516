"""Draws the results of `benchmarks.latency --json` as an SVG bar chart of each engine's speed."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from .report import ENGINE_TITLES, PEERS

Speeds = dict[str, float]

_WIDTH, _LEFT, _RIGHT, _TOP = 720, 160, 56, 68
_BAR, _GAP = 12, 14
_COLOURS = ("#d9480f", "#56697d", "#a3b1bf", "#5b9e8f", "#c9a227")


def relative_speeds(milliseconds: dict[str, dict[str, float]]) -> dict[str, Speeds]:
    """For each model, and then for their geometric mean. The fastest peer's speed on a model is 1."""
    rows = {}
    for model, times in milliseconds.items():
        fastest = min(time for engine, time in times.items() if engine in PEERS)
        rows[model] = {engine: fastest / time for engine, time in times.items()}
    engines = next(iter(rows.values()))
    means = {engine: statistics.geometric_mean(row[engine] for row in rows.values()) for engine in engines}
    return {**rows, "geometric mean": means}


def draw(rows: dict[str, Speeds]) -> str:
    engines = list(next(iter(rows.values())))
    pitch = len(engines) * _BAR + _GAP
    bottom = _TOP + len(rows) * pitch - _GAP / 2
    scale = (_WIDTH - _LEFT - _RIGHT) / max(max(row.values()) for row in rows.values())
    title = "Speed relative to the fastest peer on each model (longer is faster)"
    parts = [
        *_heading(title, bottom + 24),
        *_legend(engines),
        f'<path d="M{_LEFT + scale:.1f} {_TOP - _GAP / 2}V{bottom}" stroke="#ced4da"/>',
        _text(_LEFT + scale, bottom + 14, "1.0", 'text-anchor="middle"'),
    ]
    for index, (model, speeds) in enumerate(rows.items()):
        parts += _group(model, speeds, _TOP + index * pitch, scale)
    return "\n".join([*parts, "</svg>\n"])


def draw_speed_against_error(points: dict[str, tuple[float, float]]) -> str:
    """Each engine has its error, which goes on a logarithmic axis, and its speed."""
    left, bottom, height = 56, 300, 240
    decades = range(
        math.floor(min(math.log10(error) for error, _ in points.values())),
        math.ceil(max(math.log10(error) for error, _ in points.values())) + 2,
    )
    fastest = math.ceil(max(speed for _, speed in points.values()))

    def place(exponent: float, speed: float) -> tuple[float, float]:
        across = (exponent - decades[0]) / (len(decades) - 1)
        return left + across * (_WIDTH - left - _RIGHT), bottom - speed / fastest * height

    parts = list(
        _heading("Speed over ONNX Runtime's (higher is faster), against relative error", bottom + 32)
    )
    for level in range(fastest + 1):
        _, y = place(decades[0], level)
        parts.append(f'<path d="M{left} {y:.1f}H{_WIDTH - _RIGHT}" stroke="#ced4da"/>')
        parts.append(_text(left - 8, y + 4, f"{level}x", 'text-anchor="end"'))
    parts += [
        _text(place(power, 0)[0], bottom + 18, f"1e{power}", 'text-anchor="middle"') for power in decades
    ]
    for engine, (error, speed) in points.items():
        x, y = place(math.log10(error), speed)
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{_COLOURS[engine in PEERS]}"/>')
        parts.append(_text(x + 9, y + 4, f"{ENGINE_TITLES[engine]}, {speed:.2f}x"))
    return "\n".join([*parts, "</svg>\n"])


def _heading(title: str, height: float) -> Iterator[str]:
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height:.0f}" width="{_WIDTH}"'
        ' font-family="system-ui, sans-serif" font-size="12" fill="#212529" role="img">'
    )
    yield f"<title>{escape(title)}</title>"
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield _text(16, 24, title, 'font-size="14" font-weight="600"')


def _legend(engines: list[str]) -> Iterator[str]:
    for index, engine in enumerate(engines):
        x = 16 + 136 * index
        yield _bar(x, 37, _BAR - 1, _COLOURS[index])
        yield _text(x + _BAR + 4, 47, ENGINE_TITLES[engine])


def _group(model: str, speeds: Speeds, top: float, scale: float) -> Iterator[str]:
    yield _text(_LEFT - 8, top + len(speeds) * _BAR / 2 + 3, model, 'text-anchor="end"')
    for index, speed in enumerate(speeds.values()):
        y = top + index * _BAR
        yield _bar(_LEFT, y, speed * scale, _COLOURS[index])
        if index == 0:
            yield _text(_LEFT + speed * scale + 5, y + _BAR - 2, f"{speed:.2f}", 'font-weight="600"')


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{_BAR - 1}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{style and " "}{style}>{escape(text)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="default: the results' path, with .svg")
    options = parser.parse_args()
    try:
        results = json.loads(options.results.read_text())["results"]
        svg = draw(relative_speeds({result["model"]: result["milliseconds"] for result in results}))
        (options.output or options.results.with_suffix(".svg")).write_text(svg)
    except OSError as error:
        sys.exit(f"error: {error}")
    except (ValueError, LookupError, TypeError, StopIteration):
        sys.exit(f"error: {options.results} is not what benchmarks.latency --json writes when it runs a peer")


if __name__ == "__main__":
    main()
