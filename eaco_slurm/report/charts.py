"""Where the marks of a chart go. page.html draws them as SVG, so that the page needs no script."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eaco_slurm.report.text import amount, counted

WIDTH, HEIGHT = 540, 250
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 28, 10, HEIGHT - 42
LABEL_CHARACTERS = 56  # that fit along the axis
MAX_SLOWDOWN_PCT = 200  # greater ones are drawn at the edge


class Tick(NamedTuple):
    at: float
    label: str


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    series: str
    title: str


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    title: str


class Chart(NamedTuple):
    x_title: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    series: Sequence[str] = ()
    bars: Sequence[Bar] = ()
    dots: Sequence[Dot] = ()
    line: tuple[float, float, float, float] | None = None


def stacked(
    x_title: str, labels: Sequence[str], series: Mapping[str, Sequence[float]], unit: str, whole: bool = False
) -> Chart:
    """`whole` says that the values are counts."""
    steps = _steps(max(map(sum, zip(*series.values(), strict=True)), default=0), 1 if whole else 0)
    slot, scale = (RIGHT - LEFT) / max(len(labels), 1), (BOTTOM - TOP) / steps[-1]
    width, bars = min(slot * 0.8, 64), []
    for index, label in enumerate(labels):
        x, y = LEFT + slot * (index + 0.5) - width / 2, float(BOTTOM)
        for name, values in series.items():
            if (value := values[index]) > 0:
                y -= value * scale
                title = f"{label}: {counted(int(value), unit) if whole else f'{amount(value)} {unit}'}, {name}"
                bars.append(Bar(x, y, width, value * scale, name, title))
    every = max(math.ceil(sum(len(label) + 1 for label in labels) / LABEL_CHARACTERS), 1)
    x_ticks = [Tick(LEFT + slot * (index + 0.5), label) for index, label in enumerate(labels)][every // 2 :: every]
    return Chart(x_title, x_ticks, [Tick(BOTTOM - step * scale, f"{step:,.10g}") for step in steps], [*series], bars)


def against_prediction(counts: Sequence[tuple[int, int, int]]) -> Chart:
    """Of predicted and observed slowdowns in hundredths, and their numbers of jobs."""
    x_steps, y_steps = (_steps(min(max(count[axis] for count in counts), MAX_SLOWDOWN_PCT) - 100, 1) for axis in (0, 1))

    def x_of(percent: float) -> float:
        return LEFT + (RIGHT - LEFT) * min(percent / x_steps[-1], 1)

    def y_of(percent: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * min(percent / y_steps[-1], 1)

    most, end = max(jobs for _, _, jobs in counts), min(x_steps[-1], y_steps[-1])
    dots = [
        Dot(
            x_of(predicted - 100),
            y_of(observed - 100),
            2 + 7 * math.sqrt(jobs / most),
            f"{counted(jobs, 'job')}: predicted {predicted / 100:.2f}, observed {observed / 100:.2f}",
        )
        for predicted, observed, jobs in counts
    ]
    x_ticks = [Tick(x_of(step), f"{1 + step / 100:.2f}") for step in x_steps]
    y_ticks = [Tick(y_of(step), f"{1 + step / 100:.2f}") for step in y_steps]
    return Chart("predicted slowdown", x_ticks, y_ticks, dots=dots, line=(LEFT, BOTTOM, x_of(end), y_of(end)))


def _steps(most: float, least_step: float) -> list[float]:
    """At most seven round values, from zero to at least `most`."""
    most = most if most > 0 else 1
    size = 10.0 ** math.floor(math.log10(most / 6))
    step = max(next(size * factor for factor in (1, 2, 5, 10, 20) if size * factor * 6 >= most), least_step)
    return [step * count for count in range(math.ceil(most / step) + 1)]
