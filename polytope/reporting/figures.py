"""The report's figures, as inline SVG."""

import io
import math
import re
import warnings
from typing import cast

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from messagepassing.errors import printable
from polytope.reporting.measuring import Marks
from polytope.reporting.placement import NEAR, lattice, place
from polytope.reporting.results import Ladder, Study

BLUE, ORANGE, RED, GREY, INK = "#2563a8", "#d9822b", "#c0392b", "#b4bcc6", "#39424e"
SLATE = "#6f7c8c"  # shows on either theme, as the graph's dots must, since they may be an image
THEMED = {BLUE: "--blue", RED: "--red", GREY: "--rule", INK: "--ink"}  # the page's colours in their place
STYLE = {
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": ["sans-serif"],
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": None,  # so that no two figures on the page share an identifier
    "text.color": INK,
    "text.usetex": False,
    "xtick.color": INK,
    "ytick.color": INK,
}
MAX_PAIRS = 150_000
MAX_VECTOR_PAIRS = 6000  # a larger graph is embedded as an image
MAX_NAMED = 60  # variables in a graph whose names are shown
NAME_LENGTH = 16
FEWEST_CYCLES = 8  # that are drawn, however crowded the graph
SHADED_SHARE = 0.6
WIDTH, HEIGHT, LONGEST_LINK = 9.0, 6.0, 0.9  # of the graph, in inches
SMALLEST_ERROR = 1e-9

Figures = dict[str, str | None]  # by the template's names; None where there is nothing to show


def draw(study: Study, marks: Marks) -> Figures:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        graph, note = _graph(study, marks)
        plots = {
            "map_history": _history(study.map, "MAP value"),
            "log_z_history": _history(study.log_z, "ln Z"),
            "errors": _errors(study),
            "graph": graph,
        }
        return {name: _svg(axes) for name, axes in plots.items()} | {"graph_note": note}


def _svg(axes: Axes | None) -> Markup | None:
    if axes is None:
        return None
    text = io.StringIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    cast(Figure, axes.figure).savefig(text, format="svg", dpi=170, transparent=True, metadata=blank)
    svg = text.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return Markup(re.sub(r"<[^<>]*>", _themed, svg))  # Matplotlib escapes all text


def _themed(tag: re.Match[str]) -> str:
    text = tag[0]
    for colour, variable in THEMED.items():
        text = text.replace(f": {colour}", f": var({variable})")
    return text


def _plot(height: float = 2.8) -> Axes:
    return Figure((4.6, height), layout="constrained").subplots()


def _shortened(name: str) -> str:
    return printable(name if len(name) <= NAME_LENGTH else name[:NAME_LENGTH] + "…")


def _history(ladder: Ladder, quantity: str) -> Axes | None:
    points = np.array([(moment.seconds, moment.lower, moment.upper) for moment in ladder.history])
    if ladder.status == "infeasible" or not any(math.isfinite(moment.upper) for moment in ladder.history):
        return None
    points[~np.isfinite(points)] = np.nan
    times, lowers, uppers = np.vstack([points, points[-1]]).T  # the last bounds hold until the search ends
    times[-1] = 1.02 * max(times[-1], ladder.rungs[-1].seconds or 0)
    axes = _plot()
    axes.fill_between(times, lowers, uppers, step="post", color=BLUE, alpha=0.08, linewidth=0)
    for ends, colour, label in ((uppers, BLUE, "upper bound"), (lowers, ORANGE, "lower bound")):
        axes.step(times, ends, where="post", color=colour, label=label, marker="o", ms=4, markevery=[-1])
    axes.set(xlabel="seconds", ylabel=quantity, xlim=(0, None))
    axes.locator_params(nbins=5)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return axes


def _errors(study: Study) -> Axes | None:
    """A box for each method: the quartiles and extremes of its variables' errors, and the worst by name."""
    methods = [method for method in study.methods if method.distances is not None and len(method.distances)]
    if not any(method.error_at_least for method in methods):
        return None
    axes = _plot(height=0.7 + 0.42 * len(methods))
    worst = {miss.method: miss.variable for miss in reversed(study.errors)}
    for row, method in enumerate(methods):
        quartiles = np.quantile(method.distances, np.linspace(0, 1, 5))
        least, low, median, high, most = quartiles.clip(SMALLEST_ERROR)
        axes.plot([least, most], [row, row], color=GREY, linewidth=1.5)
        axes.plot([low, high], [row, row], color=BLUE, linewidth=7, solid_capstyle="butt", alpha=0.55)
        axes.plot(median, row, "o", color=INK, markersize=5)
        label = method.title
        if method.error_at_least:
            label += f"; worst: variable {_shortened(worst[method.method])}"
        axes.text(0, row - 0.22, label, transform=axes.get_yaxis_transform(), size=9, parse_math=False)
    axes.set(xscale="log", xlim=(None, 1.5), xlabel="error of a variable's marginal")
    axes.set(ylim=(len(methods) - 0.6, -0.7), yticks=[])
    axes.spines.left.set_visible(False)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return axes


def _graph(study: Study, marks: Marks) -> tuple[Axes | None, str]:
    """The drawing, and a note of what it leaves out."""
    layout = marks.layout
    if layout.variable_count > study.variable_count:
        return None, "The graph is not drawn for a model whose structured factors are too wide to be tables."
    links = int((layout.arities * (layout.arities - 1) // 2).sum())
    if not links:
        return None, "No factor joins two free variables, so there is no graph to draw."
    if links > MAX_PAIRS:
        return None, f"The graph is not drawn: it has {links:,} links, and the limit is {MAX_PAIRS:,}."
    pairs = layout.neighbour_pairs()
    grid = lattice(layout.variable_count, pairs)
    points = place(layout.variable_count, pairs) if grid is None else grid
    reach = np.inf if grid is None else NEAR
    shown = np.flatnonzero(np.isfinite(points))
    named = len(shown) <= MAX_NAMED and shown[-1] < len(study.variables)
    canvas = _Canvas(points[shown], stretch=named and grid is None, raster=len(pairs) > MAX_VECTOR_PAIRS)

    lengths = np.abs(np.subtract(*points[pairs.T]))
    canvas.link(points[pairs[lengths < reach]])
    cycles = [points[cycle] for cycle in marks.cycles or []]
    shaded = canvas.shade([cycle for cycle in cycles if (np.abs(cycle - np.roll(cycle, 1)) < reach).all()])
    fractional = np.zeros(len(points), bool) if marks.fractional is None else marks.fractional
    canvas.dot(points[~fractional], SLATE)
    canvas.dot(points[fractional], ORANGE)
    if named:
        for variable in shown:
            canvas.label(points[variable], study.variables[variable].name)

    omitted = {
        "variables that are observed, alone or in small components": len(points) - len(shown),
        "links that wrap round or cross the grid": int((lengths >= reach).sum()),
        "cycles": len(cycles) - shaded,
    }
    listed = "; ".join(f"{what} ({count:,})" for what, count in omitted.items() if count)
    return canvas.axes, f"Not drawn: {listed}." if listed else ""


class _Canvas:
    """Bare axes that fit some complex points. Stretching them sideways makes room for names."""

    def __init__(self, points: np.ndarray, stretch: bool, raster: bool) -> None:
        margin = 0.6 + 0.02 * np.ptp(points.real)
        width, height = np.ptp(points.real) + 2 * margin, np.ptp(points.imag) + 2 * margin
        scale = min(WIDTH / width, HEIGHT / height, LONGEST_LINK)
        across = min(WIDTH, 2 * width * scale) if stretch else width * scale
        self.axes = Figure((across, height * scale)).add_axes((0, 0, 1, 1))
        self.axes.set_xlim(points.real.min() - margin, points.real.max() + margin)
        self.axes.set_ylim(points.imag.min() - margin, points.imag.max() + margin)
        self.axes.set_axis_off()
        self._count = len(points)
        self._area = width * height
        self._raster = raster
        self._spacing = 72 * scale * min(1, math.sqrt(self._area / self._count))  # in printer's points

    def link(self, ends: np.ndarray) -> None:
        path = np.column_stack([ends, np.full(len(ends), complex(np.nan, np.nan))]).ravel()
        width = min(1.1, self._spacing / 14) / max(1, len(ends) / self._count / 4) ** 0.5
        self.axes.plot(path.real, path.imag, color=GREY, linewidth=width, rasterized=self._raster, zorder=1)

    def shade(self, cycles: list[np.ndarray]) -> int:
        """Shade the first cycles, until more would hide each other, and return how many that is."""
        areas = np.cumsum([max(np.ptp(cycle.real), np.ptp(cycle.imag)) ** 2 for cycle in cycles])
        count = max(FEWEST_CYCLES, int(np.searchsorted(areas, SHADED_SHARE * self._area)))
        corners = [np.column_stack([cycle.real, cycle.imag]) for cycle in cycles[:count]]
        shapes = PolyCollection(corners, facecolor=(RED, 0.16), edgecolor=(RED, 0.7), lw=0.7, zorder=1.5)
        shapes.set_rasterized(self._raster)
        self.axes.add_collection(shapes, autolim=False)
        return len(corners)

    def dot(self, points: np.ndarray, colour: str) -> None:
        size = min(9, self._spacing / 2.8)
        self.axes.plot(points.real, points.imag, "o", color=colour, ms=size, mew=0, rasterized=self._raster)

    def label(self, point: complex, name: str) -> None:
        style: dict = {"textcoords": "offset points", "ha": "center", "size": 8, "parse_math": False}
        self.axes.annotate(_shortened(name), (point.real, point.imag), (0, 6), **style)
