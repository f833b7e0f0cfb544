"""The tables that the studies and benchmarks read and write: lists of cases, CSV files and Markdown."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

OUTPUT = Path(__file__).parent / "output"
CASES_FILE = "cases.tsv"
MARKED = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)


def read_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def write_rows(rows: Sequence[Mapping[str, object]], path: Path, delimiter: str = ",") -> None:
    """The columns are those of the first row. A later row leaves blank any that it lacks."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def listed_cases(folder: Path) -> list[dict[str, str]]:
    return read_rows(folder / CASES_FILE, "\t")


def save_table(rows: Iterable[Mapping[str, object]], name: str) -> None:
    """A CSV file in the output folder, with six significant digits."""
    rounded = [{column: _rounded(cell) for column, cell in row.items()} for row in rows]
    OUTPUT.mkdir(exist_ok=True)
    write_rows(rounded, OUTPUT / f"{name}.csv")


def _rounded(cell: object) -> object:
    return f"{cell:.6g}" if isinstance(cell, float) else cell


def markdown_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def markdown_table(headings: Sequence[str], rows: Iterable[Iterable[object]] = ()) -> str:
    """With no line break at its end."""
    return "\n".join([markdown_row(headings), "|---" * len(headings) + "|", *map(markdown_row, rows)])


def rewrite_tables(page: Path, text: str) -> None:
    """Replace what stands between the page's two markers."""
    page.write_text(MARKED.sub(lambda _: text, page.read_text()))
