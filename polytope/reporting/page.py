"""The page itself: its template's filters, and the files that it carries inside it."""

import base64
import gzip
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from polytope.output.wording import rounded
from polytope.reporting.figures import Figures
from polytope.reporting.results import Report
from polytope.reporting.sentences import gap_text, typeset

EMBEDDED_BYTES = 6 * 10**6  # in all, so that the page can still be mailed
COMPRESSED_FROM = 10**6
BEST_COMPRESSION = 20  # a file so many times the room that is left is not tried
MEDIA_TYPES = {".csv": "text/csv", ".json": "application/json", ".gz": "application/gzip"}


class Attachment(NamedTuple):
    name: str  # under which it is saved
    address: str
    embedded: bool  # if not, the address is relative to the report's folder


def render(report: Report, figures: Sequence[Figures], data: Sequence[str]) -> str:
    """The page, with the `data` files and certificates in its folder. All but the figures is escaped."""
    loader = PackageLoader("polytope.reporting")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"bound": _bound, "short": _short, "value": _value, "duration": _duration}
    templates.filters |= {"count": "{:,}".format, "gap": gap_text}
    templates.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    rungs = [rung for study in report.models for rung in (*study.map.rungs, *study.log_z.rungs)]
    certificates = [rung.certificate for rung in rungs if rung.certificate]
    templates.globals["attachments"] = _attachments(Path(report.page).parent, [*data, *certificates])
    return templates.get_template("page.html").render(report=report, figures=figures, data=data)


def _attachments(folder: Path, places: Sequence[str]) -> dict[str, Attachment]:
    """Each file in turn is embedded if there is room for it."""
    attachments = {}
    room = EMBEDDED_BYTES
    for place in places:
        path = folder / place
        attachments[place] = Attachment(path.name, quote(place, errors="surrogateescape"), embedded=False)
        if path.stat().st_size > BEST_COMPRESSION * room:
            continue
        name, content = path.name, path.read_bytes()
        if len(content) > COMPRESSED_FROM:
            name, content = f"{name}.gz", gzip.compress(content, compresslevel=1, mtime=0)
        if len(content) <= room:
            room -= len(content)
            media_type = MEDIA_TYPES.get(Path(name).suffix, "application/octet-stream")
            address = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
            attachments[place] = Attachment(name, address, embedded=True)
    return attachments


def _bound(value: float | None, side: int, digits: int = 10) -> str:
    return "–" if value is None else typeset(rounded(value, side, digits))


def _short(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return typeset(f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}")


def _value(value: float | None) -> str:
    """A log-weight, to the six decimals that `solved` vouches for."""
    return "–" if value is None else _short(round(value, 6) + 0.0, 8)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return "< 0.01 s" if seconds < 0.01 else f"{seconds:.2f} s"
