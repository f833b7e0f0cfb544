"""Run `polytope solve` and `polytope check` on every case of a models folder, and rewrite scores.md's tables.

MODELS holds `cases.tsv`, with the columns model, task, evidence and query, and where a value is known
at_least, at_most and tolerance. The exit status is 1 if a run fails, or an interval excludes a known value.
"""

import argparse
import csv
import json
import math
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from polytope.output.wording import interval
from reports.common import save_table

PAGE = Path(__file__).with_suffix(".md")
TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
COMMAND = [sys.executable, "-c", "from polytope.cli import main; main()"]
TASKS = ("map", "pr", "mar", "mmap")

Case = dict[str, str]


@dataclass(frozen=True)
class Score:
    task: str
    model: str
    status: str
    lower: float
    upper: float
    seconds: float
    certificate_bytes: int


def run(*arguments: object) -> dict:
    done = subprocess.run([*COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True)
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
        checked = run("check", model, proof)
        size = proof.stat().st_size
    lower = -math.inf if checked["lower"] is None else checked["lower"]
    upper = -math.inf if checked["upper"] is None else checked["upper"]
    return Score(case["task"], case["model"], checked["status"], lower, upper, seconds, size)


def excludes_known_value(found: Score, case: Case) -> bool:
    tolerance = float(case.get("tolerance") or 0)
    at_least = float(case.get("at_least") or -math.inf)
    at_most = float(case.get("at_most") or math.inf)
    return found.upper < at_least - tolerance or found.lower > at_most + tolerance


def tables(scores: list[Score], limit: float) -> str:
    lines = [
        f"| Task | Cases | Solved in {limit:g} s | Slowest of those | Largest certificate |",
        "|---" * 5 + "|",
    ]
    for task in TASKS:
        cases = [one for one in scores if one.task == task]
        if not cases:
            continue
        times = [one.seconds for one in cases if one.status != "bounded"]
        megabytes = max(one.certificate_bytes for one in cases) / 1e6
        slowest = f"{max(times):.1f} s" if times else ""
        lines.append(f"| `{task}` | {len(cases)} | {len(times)} | {slowest} | {megabytes:.1f} MB |")
    lines += ["", "These stay open:", "", "| Task | Model | Interval |", "|---|---|---|"]
    for one in sorted(scores, key=lambda one: TASKS.index(one.task)):
        if one.status == "bounded":
            name = Path(one.model).name.split(".")[0]
            lines.append(f"| `{one.task}` | `{name}` | {interval(one.lower, one.upper, 5)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--time-limit", type=float, default=10.0)
    arguments = parser.parse_args()
    folder, limit = arguments.models, arguments.time_limit
    with (folder / "cases.tsv").open(newline="") as file:
        cases = list(csv.DictReader(file, delimiter="\t"))

    for case in {case["task"]: case for case in cases}.values():
        score(folder, case, 1.0)  # so that compiling the kernels counts against no case
    scores = []
    for case in cases:
        found = score(folder, case, limit)
        print(f"{found.task:5}{found.model:45}{found.status:11}{found.seconds:5.2f} s", flush=True)
        if excludes_known_value(found, case):
            sys.exit(f"{found.model}: [{found.lower}, {found.upper}] excludes the known value")
        scores.append(found)
    save_table(map(asdict, scores), "scores")
    PAGE.write_text(TABLES.sub(lambda _: tables(scores, limit), PAGE.read_text()))


if __name__ == "__main__":
    main()
