"""Run `polytope solve` and `polytope check` on every case of some folders, and rewrite scores.md's tables.

Each of MODELS holds `cases.tsv`, with the columns model, task, evidence and query, and where a value is known
at_least, at_most and tolerance. The exit status is 1 if a run fails, or an interval excludes a known value.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import polytope
from polytope.output.wording import interval
from reports.measuring import POLYTOPE_COMMAND, timed
from reports.tables import listed_cases, markdown_table, rewrite_tables, save_table

PAGE = Path(__file__).with_suffix(".md")
MODEL_SUFFIX = re.compile(r"(\.[A-Za-z]+)+$")
TASKS = ("map", "pr", "mar", "mmap")

Case = dict[str, str]


@dataclass(frozen=True)
class Score:
    folder: str
    task: str
    model: str
    status: str
    lower: float
    upper: float
    seconds: float
    check_seconds: float
    certificate_bytes: int


def run(*arguments: object) -> dict:
    done = subprocess.run([*POLYTOPE_COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"polytope {' '.join(map(str, arguments))} exited {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def score(folder: Path, case: Case, limit: float) -> Score:
    """The interval is the one that `check` finds in the certificate."""
    model = folder / case["model"]
    options: list[object] = ["--task", case["task"], "--time-limit", limit]
    for name in ("evidence", "query"):
        if case.get(name):
            options += [f"--{name}", folder / case[name]]
    with tempfile.TemporaryDirectory() as scratch:
        proof = Path(scratch, "proof.json")
        seconds = run("solve", model, *options, "--certificate", proof)["seconds"]
        check_seconds, checked = timed(run, "check", model, proof)
        size = proof.stat().st_size
    lower = -math.inf if checked["lower"] is None else checked["lower"]
    upper = -math.inf if checked["upper"] is None else checked["upper"]
    names = folder.name, case["task"], case["model"]
    return Score(*names, checked["status"], lower, upper, seconds, check_seconds, size)


def excludes_known_value(found: Score, case: Case) -> bool:
    tolerance = float(case.get("tolerance") or 0)
    at_least = float(case.get("at_least") or -math.inf)
    at_most = float(case.get("at_most") or math.inf)
    return found.upper < at_least - tolerance or found.lower > at_most + tolerance


def summary_row(folder: str, task: str, cases: list[Score]) -> list[str]:
    times = [one.seconds for one in cases if one.status != "bounded"]
    return [
        f"`{folder}`",
        f"`{task}`",
        f"{len(times)} of {len(cases)}",
        f"{max(times):.1f} s" if times else "",
        f"{max(one.check_seconds for one in cases):.1f} s",
        f"{max(one.certificate_bytes for one in cases) / 1e6:.1f} MB",
    ]


def open_row(case: Score) -> list[str]:
    name = MODEL_SUFFIX.sub("", Path(case.model).name)
    return [f"`{case.folder}`", f"`{case.task}`", f"`{name}`", interval(case.lower, case.upper, 5)]


def tables(scores: list[Score], limit: float) -> str:
    groups = defaultdict(list)
    for one in scores:
        groups[one.folder, one.task].append(one)
    summary = markdown_table(
        ["Set", "Task", f"Solved in {limit:g} s", "Slowest of those", "Slowest check", "Largest certificate"],
        (summary_row(folder, task, cases) for (folder, task), cases in groups.items()),
    )
    still_open = markdown_table(
        ["Set", "Task", "Model", "Interval"], (open_row(one) for one in scores if one.status == "bounded")
    )
    return f"{summary}\n\nThese stay open:\n\n{still_open}\n"


def scores_of(folder: Path, limit: float) -> Iterator[Score]:
    for case in sorted(listed_cases(folder), key=lambda case: TASKS.index(case["task"])):
        found = score(folder, case, limit)
        print(f"{found.task:5}{found.model:45}{found.status:11}{found.seconds:5.2f} s", flush=True)
        if excludes_known_value(found, case):
            sys.exit(f"{found.model}: [{found.lower}, {found.upper}] excludes the known value")
        yield found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="MODELS")
    parser.add_argument("--time-limit", type=float, default=10.0)
    arguments = parser.parse_args()
    limit = arguments.time_limit
    polytope.precompile()
    scores = [found for folder in arguments.folders for found in scores_of(folder.resolve(), limit)]
    save_table(map(asdict, scores), "scores")
    rewrite_tables(PAGE, tables(scores, limit))


if __name__ == "__main__":
    main()
