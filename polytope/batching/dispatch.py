"""`batch`: hand out the jobs that have no current result, and record each as it finishes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event, Lock
from typing import Any

from messagepassing import Budget, InputError
from messagepassing.budget import MAX_THREADS, available_cores
from messagepassing.cluster import WorkerLost
from messagepassing.display import SHOWN, Displayed, listed, table
from messagepassing.formats import PathLike
from messagepassing.likelihoods import Likelihoods, written_out
from polytope.batching.jobs import RELEASE, Job, Parcel, Paths, Solved, contents_of, plan_jobs
from polytope.batching.pools import ClusterPool, LocalPool
from polytope.batching.records import Entry, Records
from polytope.proof.questions import OPTIONAL, Question
from polytope.proof.verdict import require_gap

SUMMARY_SECONDS = 5.0  # between rewritings of the summary


@dataclass(frozen=True)
class Batch(Displayed):
    results: tuple[Entry, ...]  # in the order given
    failed: int
    resumed: int
    interrupted: bool
    summary: str
    seconds: float
    likelihood: dict[Any, Any] | None = field(default=None, metadata=OPTIONAL)  # of every job, as given

    def lines(self) -> Iterator[str]:
        counts = Counter(entry.status for entry in self.results)
        verdict = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        yield f"interrupted: {verdict}; run it again to resume" if self.interrupted else verdict
        kept = f", with {self.resumed:,} kept from an earlier run" if self.resumed else ""
        observing = sum(entry.evidence is not None and entry.observed_count != 0 for entry in self.results)
        rows = [("evidence", f"in {observing:,} of {len(self.results):,} jobs" if observing else "none")]
        if self.likelihood:
            rows.append(("likelihood", f"on {listed(map(str, self.likelihood), len(self.likelihood))}"))
        if queries := {entry.query for entry in self.results if entry.query}:
            rows.append(("query", queries.pop() if len(queries) == 1 else "each model's own"))
        stops = Counter(entry.stop for entry in self.results if entry.status == "bounded" and entry.stop)
        rows += [("stopped", f"{stop} ({count:,})") for stop, count in stops.most_common()]
        rows += [("summary", self.summary), ("time", f"{self.seconds:.2f} s{kept}")]
        failures = [entry for entry in self.results if entry.error]
        rows += [("failed", f"{entry.error} (model {entry.model})") for entry in failures[:SHOWN]]
        yield from table(rows)


def batch(
    models: Paths,
    output: PathLike,
    *,
    task: str = "map",
    evidence: Paths | None = None,
    own_evidence: bool = False,
    likelihood: Likelihoods | None = None,
    query: PathLike | None = None,
    time_limit: float = 60,
    gap: float | None = None,
    memory: int | str | None = None,
    threads: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    format: str | None = None,
    progress: Callable[[Entry, int], None] | None = None,
) -> Batch:
    """Solve each model under each evidence file, or with `own_evidence` under MODEL.evid where it exists.

    `likelihood` applies to every job. Limits are for each job.
    A job whose files and options are as before keeps its earlier result.
    `progress` gets each finished entry and the number of jobs. Ctrl-C returns what has finished.
    """
    started = time.perf_counter()
    task = task.lower()
    Question(task, query=() if task == "mmap" or (query and task != "mar") else None)
    require_gap(gap)
    size = Budget.of(time_limit, memory, threads).memory
    if workers is not None and (scheduler or not 1 <= workers <= MAX_THREADS):
        raise InputError(f"workers counts local processes: from 1 to {MAX_THREADS}, and without a scheduler")
    options: dict[str, Any] = {
        "task": task,
        "time_limit": float(time_limit),
        "gap": gap,
        "memory": size,
        "threads": threads,
    }
    weights = None if likelihood is None else written_out(likelihood)
    if weights:
        options["likelihood"] = weights  # only then, so that earlier folders keep their seals
    jobs = plan_jobs(models, () if evidence is None else evidence, own_evidence, task, query)
    records = Records(Path(output), task, jobs)
    pool = ClusterPool(scheduler) if scheduler else LocalPool(workers or max(1, available_cores() // threads))
    stopping = Event()
    retrying = Lock()

    def solve(parcel: Parcel) -> Solved:
        try:
            return pool.run(parcel, stopping.is_set)
        except WorkerLost:
            # Second tries go one at a time, so that a job that kills its worker takes no other with it.
            with retrying:
                return pool.run(parcel, stopping.is_set)
        except InputError:
            records.discard(parcel.job)
            raise

    def finish(job: Job) -> Entry:
        try:
            parcel = Parcel(job, contents_of(job), format, options)
            solved = records.find(parcel)
            if not solved or solved.result.get("version") != RELEASE:
                solved = solve(parcel._replace(earlier=solved))
                records.store(parcel, solved)
            return records.entry(job, solved)
        except Exception as error:
            reason = str(error) if isinstance(error, InputError | WorkerLost) else repr(error)
            return replace(records.pending(job), status="failed", error=" ".join(reason.split()))

    entries = [records.pending(job) for job in jobs]
    waiters = ThreadPoolExecutor(pool.width)
    interrupted = False
    try:
        records.summarise(entries)
        summarised = time.monotonic()
        rows = {waiters.submit(finish, job): row for row, job in enumerate(jobs)}
        for future in as_completed(rows):
            entries[rows[future]] = future.result()
            if progress:
                progress(future.result(), len(jobs))
            if time.monotonic() > summarised + SUMMARY_SECONDS:
                records.summarise(entries)
                summarised = time.monotonic()
    except KeyboardInterrupt:
        interrupted = True
    finally:
        stopping.set()
        waiters.shutdown(cancel_futures=True)
        pool.close()
        records.summarise(entries)
    failed = sum(entry.status == "failed" for entry in entries)
    resumed = sum(entry.resumed for entry in entries)
    seconds = time.perf_counter() - started
    summary = str(records.summary)
    return Batch(tuple(entries), failed, resumed, interrupted, summary, seconds, options.get("likelihood"))
