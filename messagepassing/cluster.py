"""The workers of a Dask scheduler. Dask is imported only once one is asked for."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from messagepassing.budget import Budget
from messagepassing.errors import InputError, notices
from messagepassing.threads import finishes, in_background, one_blas_thread

CONNECTION_SECONDS = 10
ROLL_CALL_SECONDS = 0.2  # between two looks at who has joined or left
REQUESTS_PER_THREAD = 2  # so that the next is there while a reply travels

Server = Callable[[Any], bytes]  # answers the requests to one worker, on any of its threads
Setup = Callable[[Budget], Server]  # the budget stops when the client has gone


class WorkerLost(Exception):
    """The job got no answer, and another try might."""


def connect(address: str) -> Any:
    """A Dask client."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: install Polytope with its `dask` extra") from None
    if not address:  # Dask would start a cluster of its own
        raise InputError("the scheduler's address is empty")
    try:
        client = Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{address}: cannot reach a Dask scheduler there ({error})") from None
    if not client.nthreads():
        notices.warning("The scheduler has no workers yet.")
    return client


def cancellation() -> Callable[[], bool]:
    """Whether the task that calls this has been cancelled since. Dask only marks it, and cannot stop it."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state == "cancelled"


@dataclass(eq=False)
class Worker:
    address: str
    threads: int
    server: Any  # Dask's future of it, which stays on that worker
    requests: set = field(default_factory=set)  # Dask's futures of those under way
    dismissed: bool = False

    @property
    def load(self) -> float:
        """From 1 on, a further request has to wait."""
        return len(self.requests) / self.threads


class Cluster:
    """Each worker runs `setup` once, and then answers requests with bytes. It needs no shared disk."""

    def __init__(self, address: str, setup: Setup) -> None:
        self._client = connect(address)
        self._setup = setup
        self._workers: dict[str, Worker] = {}
        self._lock = threading.RLock()
        self._closing, self._counted = threading.Event(), threading.Event()
        self._replies: set[Future] = set()  # that are awaited
        self._roll_calls = in_background(self._call_the_roll)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The scheduler cancels the tasks of a client that has left, however it left."""
        self._closing.set()
        wait([self._roll_calls], ROLL_CALL_SECONDS)
        self._client.close()
        wait([self._roll_calls, *self._replies.copy()], ROLL_CALL_SECONDS)

    @property
    def present(self) -> list[Worker]:
        """Those that are set up, or may be soon."""
        self._counted.wait(CONNECTION_SECONDS)
        with self._lock:
            return [worker for worker in self._workers.values() if not worker.dismissed]

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.present)

    def vacancy(self) -> Worker | None:
        """The least busy worker that is set up, if it has room for a request."""
        ready = (worker for worker in self.present if worker.server.status == "finished")
        worker = min(ready, key=lambda worker: worker.load, default=None)
        return worker if worker and worker.load < REQUESTS_PER_THREAD else None

    def submit(self, worker: Worker, request: object, patience: float | None = None) -> Future[bytes]:
        """The reply, or WorkerLost. A worker that fails, or takes over `patience` seconds, is dismissed."""

        def task(server: Any, packed: bytes) -> bytes:
            """A nested function travels as code, so the scheduler can unpack it without this package."""
            return server(packed)

        def fetch() -> bytes:
            try:
                if type(reply := pending.result(patience)) is not bytes:
                    raise TypeError("its reply is not bytes")
            except Exception as error:
                self.dismiss(worker, repr(error))
                raise WorkerLost(worker.address) from None
            finally:
                worker.requests.discard(pending)
            return reply

        packed = pickle.dumps(request)
        with self._lock:
            try:
                pending = self._on(worker.address, task, worker.server, packed)
            except Exception as error:
                self.dismiss(worker, repr(error))
            if worker.dismissed:
                lost = Future[bytes]()
                lost.set_exception(WorkerLost(worker.address))
                return lost
            worker.requests.add(pending)
        reply = in_background(fetch)
        self._replies.add(reply)
        reply.add_done_callback(self._replies.discard)
        return reply

    def dismiss(self, worker: Worker, reason: str) -> None:
        """Give a worker nothing more, and cancel what it has."""
        with self._lock:
            if worker.dismissed:
                return
            worker.dismissed = True
            futures = [*worker.requests.copy(), worker.server]
        if not self._closing.is_set():
            reason = " ".join(reason.split())[:200]
            notices.warning("Going on without the worker %s: %s", worker.address, reason)
            in_background(lambda: self._client.cancel(futures))

    def _on(self, address: str, function: Callable, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[address], pure=False)

    def _call_the_roll(self) -> None:
        """Set up each worker that is there or that joins, and dismiss each that fails or leaves."""
        import dask

        def set_up(packed: bytes) -> Any:
            from messagepassing.cluster import server_of

            return server_of(packed)

        try:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
                packed = self._client.submit(bytes, pickle.dumps(self._setup), pure=False)  # it is sent once
            while self._client.status == "running":
                threads = self._client.nthreads()
                with self._lock:
                    for address in threads.keys() - self._workers.keys():
                        server = self._on(address, set_up, packed)
                        self._workers[address] = Worker(address, threads[address], server)
                self._counted.set()
                for worker in self.present:
                    self._look_at(worker, worker.address in threads)
                if self._closing.wait(ROLL_CALL_SECONDS):
                    return
        except Exception as error:
            if not self._closing.is_set():
                notices.warning("Going on without the cluster: %r", error)
        finally:
            self._counted.set()
            for worker in self.present:
                self.dismiss(worker, "the connection to the scheduler was lost")

    def _look_at(self, worker: Worker, is_present: bool) -> None:
        if not is_present:
            self.dismiss(worker, "it has left the cluster")
        elif worker.server.status == "error":
            error = worker.server.exception()
            need = "Dask's workers need Polytope, in this version: " if isinstance(error, ImportError) else ""
            self.dismiss(worker, f"{need}{error!r}")


def server_of(packed_setup: bytes) -> Callable[[bytes], bytes]:
    """On a worker: run the setup. The result answers a request until its task is cancelled."""
    budget = Budget()
    server = pickle.loads(packed_setup)(budget)

    def answer(packed: bytes) -> bytes:
        cancelled = cancellation()
        with one_blas_thread:  # as in the client: the order of BLAS's sums depends on its threads
            answering = in_background(lambda: server(pickle.loads(packed)))
            if not finishes(answering, cancelled):
                budget.stop()
                with suppress(Exception):
                    answering.result()
                return b""
            return answering.result()

    return answer
