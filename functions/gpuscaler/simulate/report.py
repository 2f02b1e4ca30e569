"""One HTML file that needs nothing else: the plots are inline SVG, and there is no script."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from gpuscaler.simulate.outcome import figures, means, wait
from gpuscaler.simulate.workload import DAY
from gpuscaler.simulate.world import HOUR, TraceWorld

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_STEPS = 200
_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 10, 430, 150
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 1040px; margin: 20px auto;
  padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 15px; margin: 10px 0 0 } p { color: #57606a; margin: 4px 0 8px }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 0 24px }
svg { width: 100% } text { font-size: 12px; fill: #57606a } line { stroke: #e1e4e8 }
polyline { fill: none; stroke-width: 1.5; stroke-linejoin: round } span { margin-right: 16px }
table { border-collapse: collapse; margin-top: 12px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 14px; text-align: right; border-bottom: 1px solid #e1e4e8 }
tbody th { text-align: left; font-weight: normal; white-space: pre; padding-left: 0 }
"""

Line = tuple[str, Sequence[float]]
"""A colour, and values at even steps."""


def report(title: str, about: str, runs: Mapping[str, TraceWorld]) -> str:
    """Render the plots and the table of some runs as an HTML page."""
    worlds = list(runs.values())
    coloured = [(_COLOURS[index % len(_COLOURS)], world) for index, world in enumerate(worlds)]
    begin = worlds[0].began
    end = max(begin + 1, *(world.now for world in worlds))
    unit, seconds = ("day", DAY) if end - begin > 3 * DAY else ("hour", HOUR)
    time = (begin / seconds, end / seconds, f"{unit} of the trace")

    def of_nodes(amount: str) -> list[Line]:
        lines = []
        for colour, world in coloured:
            spans = (
                (instance.launched, instance.ended or end, getattr(instance.offer, amount))
                for instance in world.history
            )
            lines.append((colour, means(spans, begin, end, _STEPS)))
        return lines

    asked = ((pod.job.start, pod.job.start + pod.job.duration, pod.job.gpus) for pod in worlds[0].pods)
    waits = [(colour, [wait(world, rank / 100) for rank in range(100)]) for colour, world in coloured]
    plots = (
        _plot("Demand: GPUs asked for", [("#57606a", means(asked, begin, end, _STEPS))], *time),
        _plot("Fleet: GPUs paid for", of_nodes("gpus"), *time),
        _plot("Cost: dollars an hour", of_nodes("price"), *time),
        _plot("Waits: seconds", waits, 0, 99, "percentile of pods"),
    )
    legend = "".join(
        f'<span><b style="color:{colour}">&#9632;</b> {escape(name)}</span>'
        for name, (colour, _) in zip(runs, coloured, strict=True)
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>gpuscaler: {escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>Simulation of {escape(title)}</h1><p>{escape(about)}</p><div>{legend}</div>\n"
        f"<main>{''.join(plots)}</main>\n{_table(runs)}</body></html>\n"
    )


def _table(runs: Mapping[str, TraceWorld]) -> str:
    columns = [figures(world) for world in runs.values()]
    head = "".join(f"<th>{escape(name)}</th>" for name in runs)
    rows = (f"<tr><th>{row}</th>{''.join(f'<td>{column[row]}</td>' for column in columns)}</tr>" for row in columns[0])
    return f"<table><thead><tr><td></td>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _plot(title: str, lines: Sequence[Line], first: float, last: float, axis: str) -> str:
    highest = max(max(values) for _, values in lines) or 1
    top = math.ceil(highest / _round_step(highest)) * _round_step(highest)
    bottom, parts = _TOP + _HEIGHT, []
    for value in _ticks(0, top, _round_step(highest)):
        y = bottom - _HEIGHT * value / top
        parts.append(f'<line x1="{_LEFT}" x2="{_LEFT + _WIDTH}" y1="{y:.1f}" y2="{y:.1f}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{value:g}</text>')
    for value in _ticks(first, last, _round_step(last - first)):
        x = _LEFT + _WIDTH * (value - first) / (last - first)
        parts.append(f'<text x="{x:.1f}" y="{bottom + 16}" text-anchor="middle">{value:.9g}</text>')
    parts.append(f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 32}" text-anchor="middle">{axis}</text>')
    for colour, values in lines:
        points = " ".join(
            f"{_LEFT + _WIDTH * index / (len(values) - 1):.1f},{bottom - _HEIGHT * value / top:.1f}"
            for index, value in enumerate(values)
        )
        parts.append(f'<polyline stroke="{colour}" points="{points}"/>')
    drawing = f'<svg viewBox="0 0 500 200" role="img" aria-label="{title}">{"".join(parts)}</svg>'
    return f"<section><h2>{title}</h2>{drawing}</section>\n"


def _round_step(extent: float) -> float:
    power = 10.0 ** math.floor(math.log10(extent / 6))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= extent * 0.999)


def _ticks(first: float, last: float, step: float) -> list[float]:
    return [index * step for index in range(math.ceil(first / step), math.floor(last / step + 1e-9) + 1)]
