"""One HTML file that needs nothing else: the plots are inline SVG, and there is no script."""

import math
from collections.abc import Sequence
from html import escape

from gpuscaler.simulate.outcome import means, wait
from gpuscaler.simulate.summary import Name, Runs, Summary, Table
from gpuscaler.simulate.workload import DAY
from gpuscaler.simulate.world import HOUR

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_STEPS = 200
_LONG_WORD = 12
_LEFT, _TOP, _WIDTH, _HEIGHT = 48, 10, 430, 150
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 1040px; margin: 20px auto;
  padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 15px; margin: 10px 0 0 } p { color: #57606a; margin: 4px 0 8px }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 0 24px }
svg { width: 100% } text { font-size: 12px; fill: #57606a } line { stroke: #e1e4e8 }
polyline { fill: none; stroke-width: 1.5; stroke-linejoin: round } span { margin-right: 16px }
main > section { min-width: 0 } .scroll { overflow-x: auto; margin-bottom: 14px } span { display: inline-block }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 0 2px 10px; text-align: right; border-bottom: 1px solid #e1e4e8; vertical-align: top }
td, th { overflow-wrap: normal; white-space: nowrap }
th:first-child, td:first-child { padding-left: 0 } .left { text-align: left }
td:first-child, .name { white-space: normal } .long { overflow-wrap: anywhere; min-width: 5em }
td.part { padding-left: 1em; color: #57606a }
ul { margin: 8px 0; padding: 6px 10px 6px 26px; background: #fff8c5; border-left: 4px solid #d4a72c }
ul.failed { background: #ffebe9; border-color: #cf222e } #legend { margin-top: 10px }
@media (max-width: 480px) {
  table { font-size: 12px } th, td { padding-left: 6px } th { white-space: normal } text { font-size: 15px } }
"""

Line = tuple[str, Sequence[float]]
"""A colour, and values at even steps."""


def report(title: str, summary: Summary, runs: Runs) -> str:
    """Render the plots and the tables of some runs as an HTML page."""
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
        f"<body><h1>Simulation of {escape(title)}</h1><p>{escape(summary.about)}</p>\n"
        f"{_list(summary.failures or (), 'failed')}{_list(summary.notes, 'notes')}\n"
        f"<main><section>{''.join(map(_table, (summary.figures, *summary.details)))}</section>\n"
        f"""<section><div id="legend">{legend}</div>{"".join(plots)}</section></main></body></html>\n"""
    )


def _list(lines: Sequence[str], kind: str) -> str:
    return f'<ul class="{kind}">{"".join(f"<li>{escape(line)}</li>" for line in lines)}</ul>' if lines else ""


def _table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        shown = []
        for column, cell in enumerate(cells):
            classes = {"left": column in table.left, "name": isinstance(cell, Name), "part": cell.startswith("  ")}
            classes["long"] = classes["name"] and max(map(len, cell.split()), default=0) > _LONG_WORD
            shown.append(f'<{tag} class="{" ".join(name for name in classes if classes[name])}">{escape(cell)}</{tag}>')
        return f"<tr>{''.join(shown)}</tr>"

    title = f"{table.title} with {table.run}" if table.run else table.title
    body = "".join(row(cells, "td") for cells in table.rows)
    return (
        f'<h2>{escape(title)}</h2><div class="scroll">'
        f"<table><thead>{row(table.head, 'th')}</thead><tbody>{body}</tbody></table></div>\n"
    )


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
