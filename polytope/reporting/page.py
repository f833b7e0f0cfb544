"""The page, from its template. Everything but the figures is escaped."""

import math
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from polytope.output.wording import rounded
from polytope.reporting.figures import Figures
from polytope.reporting.results import Report


def render(report: Report, figures: Sequence[Figures]) -> str:
    templates = Environment(
        loader=PackageLoader("polytope.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"bound": _bound, "short": _short, "value": _value, "duration": _duration}
    templates.filters["count"] = "{:,}".format
    templates.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    return templates.get_template("page.html").render(report=report, figures=figures)


def _bound(value: float | None, side: int, digits: int = 10) -> str:
    return "–" if value is None else _typeset(rounded(value, side, digits))


def _short(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return _typeset(f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}")


def _value(value: float | None) -> str:
    """A log-weight, to the six decimals that `solved` vouches for."""
    return "–" if value is None else _short(round(value, 6) + 0.0, 8)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return "< 0.01 s" if seconds < 0.01 else f"{seconds:.2f} s"


def _typeset(number: str) -> str:
    return number.replace("e-0", "e-").replace("-", "−").replace("inf", "∞")
