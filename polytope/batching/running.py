"""`batch`: hand out the jobs that have no current result, and record each as it finishes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from messagepassing.budget import MAX_THREADS, Budget
from messagepassing.display import Displayed
from messagepassing.errors import InputError
from messagepassing.formats import PathLike
from polytope.batching.jobs import Job, Parcel, plan_jobs
from polytope.batching.pools import ClusterPool, LocalPool, WorkerDied
from polytope.batching.records import Entry, Records
from polytope.proof.verdict import Question, require_gap

SUMMARY_SECONDS = 5.0  # between rewritings of the summary


@dataclass(frozen=True)
class Batch(Displayed):
    results: tuple[Entry, ...]  # in the order given
    failed: int
    resumed: int
    interrupted: bool
    summary: str
    seconds: float


def batch(
    models: Iterable[PathLike] | PathLike,
    output: PathLike,
    *,
    task: str = "map",
    evidence: Iterable[PathLike] | PathLike | None = None,
    own_evidence: bool = False,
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

    Limits are for each job. A job whose files and options are as before keeps its earlier result.
    `progress` gets each finished entry and the number of jobs. Ctrl-C returns what has finished.
    """
    started, task = time.perf_counter(), task.lower()
    Question(task, query=() if task == "mmap" or query else None)
    require_gap(gap)
    limits = Budget.of(time_limit, memory, threads)
    if workers is not None and (scheduler or not 1 <= workers <= MAX_THREADS):
        raise InputError(f"workers counts local processes: from 1 to {MAX_THREADS}, and without a scheduler")
    options = {
        "task": task,
        "time_limit": float(time_limit),
        "gap": gap,
        "memory": limits.memory,
        "threads": threads,
    }
    jobs = plan_jobs(models, evidence, query, task == "mmap", own_evidence)
    records = Records(Path(output), task)
    pool = (
        ClusterPool(scheduler) if scheduler else LocalPool(workers or max(1, Budget.of().threads // threads))
    )

    run = _Run(jobs, records, pool, format, options)
    interrupted = False
    try:
        run.finish_all(progress)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        entries = tuple(run.entries.values())
        records.summarise(entries)
    failed = sum(e.status == "failed" for e in entries)
    resumed = sum(e.resumed for e in entries)
    return Batch(entries, failed, resumed, interrupted, str(records.summary), time.perf_counter() - started)


class _Run:
    def __init__(
        self,
        jobs: list[Job],
        records: Records,
        pool: LocalPool | ClusterPool,
        format: str | None,
        options: dict[str, Any],
    ) -> None:
        self.entries = {job: records.pending(job) for job in jobs}
        self._records, self._pool, self._format, self._options = records, pool, format, options
        self._retrying = threading.Lock()

    def finish_all(self, progress: Callable[[Entry, int], None] | None) -> None:
        """However this ends, the pool closes first, which frees the threads that wait on it."""
        with ThreadPoolExecutor(self._pool.width) as threads, closing(self._pool):
            try:
                self._records.summarise(self.entries.values())
                futures = {threads.submit(self._finish, job): job for job in self.entries}
                summarised = time.monotonic()
                for future in as_completed(futures):
                    entry = self.entries[futures[future]] = future.result()
                    if progress:
                        progress(entry, len(futures))
                    if time.monotonic() > summarised + SUMMARY_SECONDS:
                        self._records.summarise(self.entries.values())
                        summarised = time.monotonic()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    def _finish(self, job: Job) -> Entry:
        try:
            parcel = job.packed(self._format, self._options)
            return self._records.find(job, parcel.digest) or self._solve(job, parcel)
        except Exception as error:
            expected = isinstance(error, InputError | WorkerDied)
            return self._records.failure(job, str(error) if expected else f"{type(error).__name__}: {error}")

    def _solve(self, job: Job, parcel: Parcel) -> Entry:
        try:
            solved = self._pool.run(parcel)
        except WorkerDied:
            # Second tries go one at a time, so that a job that kills its worker takes no other with it.
            with self._retrying:
                solved = self._pool.run(parcel)
        except InputError:
            self._records.discard(job)
            raise
        return self._records.store(job, parcel.digest, solved)
