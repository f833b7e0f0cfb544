"""What the studies and benchmarks share: where output goes, and how it looks."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

OUTPUT = Path(__file__).parent / "output"
TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)

plt.switch_backend("agg")
plt.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
    }
)


def save_figure(figure: Figure, name: str) -> None:
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / f"{name}.png", dpi=100)
    plt.close(figure)


def rewrite_tables(page: Path, text: str) -> None:
    """Replace what stands between the page's two markers."""
    page.write_text(TABLES.sub(lambda _: text, page.read_text()))


def save_table(rows: Iterable[Mapping[str, object]], name: str) -> None:
    """A CSV file, with six significant digits."""
    rows = [{key: f"{v:.6g}" if isinstance(v, float) else v for key, v in row.items()} for row in rows]
    OUTPUT.mkdir(exist_ok=True)
    with (OUTPUT / f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
