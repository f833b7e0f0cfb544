"""A sweep's plot: a column for each task, with the mean gap above and the share of tight models below."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from messagepassing.errors import printable
from polytope.output.wording import QUANTITIES
from polytope.reporting.figures import STYLE
from polytope.reporting.results import SweepPoint

PLOT_FORMATS = ("pdf", "svg", "png")
MARKERS = "os^DvP"  # so that the lines can be told apart in print, and where they coincide
PAPER = STYLE | {"text.parse_math": False, "pdf.fonttype": 42}  # journals refuse the default Type 3 fonts


def plot(parameter: str, points: Sequence[SweepPoint]) -> Figure:
    """Each line is what was proved at least. Where more is possible, a bar rises from it."""
    tasks = list(dict.fromkeys(point.task for point in points))
    relaxations = list(dict.fromkeys(point.relaxation for point in points))
    with matplotlib.rc_context(PAPER):  # type: ignore[arg-type]
        figure = Figure((1 + 4.2 * len(tasks), 4.8), layout="constrained")
        grid = figure.subplots(2, len(tasks), sharex=True, squeeze=False, height_ratios=[2, 1])
        columns = dict(zip(tasks, grid.T, strict=True))
        is_numeric = not any(isinstance(point.value, str) for point in points)
        for index, relaxation in enumerate(relaxations):
            line = [point for point in points if point.relaxation == relaxation]
            if is_numeric:
                line.sort(key=lambda point: point.value)
            places = [point.value if is_numeric else printable(str(point.value)) for point in line]
            gaps = [(point.mean_gap_lower, point.mean_gap_upper) for point in line]
            shares = [(point.tight / point.models, 1 - point.loose / point.models) for point in line]
            for axes, intervals in zip(columns[line[0].task], (gaps, shares), strict=True):
                _line(axes, places, np.array(intervals), relaxation, index)
        for task, (above, below) in columns.items():
            above.set_ylabel(f"mean gap to {QUANTITIES[task]} (nats)")
            above.legend()
            below.set(xlabel=printable(parameter), ylabel="share proved tight", ylim=(-0.08, 1.08))
        if all(isinstance(point.value, int) for point in points):
            grid[0, 0].locator_params("x", integer=True)
        if any(map(_is_open, points)):
            figure.supxlabel(
                "Bars show what was left open; on a dotted line one side was not bounded.", size=8
            )
    return figure


def _is_open(point: SweepPoint) -> bool:
    is_narrow = np.isclose(point.mean_gap_lower, point.mean_gap_upper, rtol=0.01, atol=1e-3)
    return point.unfinished > 0 or not is_narrow


def _line(axes: Axes, places: list, intervals: np.ndarray, label: str, index: int) -> None:
    colour = f"C{index}"
    lowers, uppers = np.where(np.isfinite(intervals), intervals, np.nan).T
    marker = MARKERS[index % len(MARKERS)]
    axes.plot(places, lowers, color=colour, marker=marker, markerfacecolor="none", label=label)
    axes.vlines(places, lowers, uppers, color=colour, linewidth=5, alpha=0.35)
    for place, ends in zip(places, intervals, strict=True):
        if not np.isfinite(ends).all():
            axes.axvline(place, color=colour, linestyle=":")


def plot_file(figure: Figure, suffix: str) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(PAPER):  # type: ignore[arg-type]
        figure.savefig(content, format=suffix, dpi=200)
    return content.getvalue()
