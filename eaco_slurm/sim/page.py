"""One self-contained HTML page: the table, and energy, runtime and awake nodes over time for each policy."""

import math
from collections.abc import Callable, Sequence
from html import escape

from eaco_slurm.sim.results import JOULES_PER_KWH, Result, Sample
from eaco_slurm.sim.summary import POLICY_COLUMNS, cells_of, row_of

# Colours that stay apart for colour-blind eyes, and dashes for lines that lie on each other.
LINES = {
    "fifo": ("#777777", "none"),
    "fifo-packed": ("#e69f00", "8 5"),
    "gandiva": ("#cc79a7", "2 4"),
    "eaco": ("#0072b2", "none"),
}
CHARTS: dict[str, Callable[[Sample], float]] = {
    "Energy used so far (kWh)": lambda sample: sample.energy_j / JOULES_PER_KWH,
    "Runtime added to the jobs that have ended (%)": lambda sample: max(100 * (sample.slowdown - 1), 0),
    "Awake nodes": lambda sample: sample.awake_nodes,
}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 860, 250, 62, 20, 10, 44
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 860px; margin: 2em auto;
       padding: 0 1em }
h2 { font-size: 1.05em; margin: 1.4em 0 .2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.table { overflow-x: auto }
.legend span { margin-right: 1.4em; white-space: nowrap }
text { font-size: 13px; fill: #555 }
"""


def page(title: str, results: Sequence[Result], reference: Result) -> str:
    header, *rows = cells_of([row_of(result, reference) for result in results], POLICY_COLUMNS)
    table = _table_row("th", header) + "".join(_table_row("td", row) for row in rows)
    legend = " ".join(
        f'<span><svg width="30" height="10"><path d="M0 5H30" {_stroke(result)}/></svg> {result.policy}</span>'
        for result in results
    )
    charts = "".join(
        f'<h2>{name}</h2><div class="legend">{legend}</div>{_chart(name, results, value)}\n'
        for name, value in CHARTS.items()
    )
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}, simulated</title><style>{STYLE}</style>\n<h1>{escape(title)}, simulated</h1>\n"
        f'<p>Savings are against <code>fifo</code>.</p><div class="table"><table>{table}</table></div>\n'
        f"{charts}</html>\n"
    )


def _table_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _stroke(result: Result) -> str:
    colour, dashes = LINES[result.policy]
    return f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'


def _chart(name: str, results: Sequence[Result], value: Callable[[Sample], float]) -> str:
    samples = [sample for result in results for sample in result.samples]
    first_s = min(sample.time_s for sample in samples)
    span_s = max(sample.time_s for sample in samples) - first_s
    unit, unit_s = ("days", 86400) if span_s > 3 * 86400 else ("hours", 3600)
    times, values = _ticks(span_s / unit_s), _ticks(max(1.0, *map(value, samples)))

    def x(time: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * time / times[-1]

    def y(level: float) -> float:
        return HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * level / values[-1]

    parts = [f'<text x="{x(times[-1] / 2):.0f}" y="{HEIGHT - 6}" text-anchor="middle">{unit}</text>']
    for level in values:
        parts.append(f'<path d="M{LEFT} {y(level):.1f}H{WIDTH - RIGHT}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(level) + 4:.1f}" text-anchor="end">{level:,.10g}</text>')
    parts += [f'<text x="{x(t):.1f}" y="{HEIGHT - BOTTOM + 18}" text-anchor="middle">{t:g}</text>' for t in times]
    for result in results:
        points = " ".join(f"{x((s.time_s - first_s) / unit_s):.1f},{y(value(s)):.1f}" for s in result.samples)
        parts.append(f'<polyline points="{points}" {_stroke(result)}><title>{result.policy}</title></polyline>')
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name}">{"".join(parts)}</svg>'


def _ticks(most: float) -> list[float]:
    """Round numbers from zero to `most` or a little beyond."""
    rough = max(most, 1e-6) / 7
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return [step * index for index in range(max(math.ceil(most / step), 1) + 1)]
