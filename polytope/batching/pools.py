"""Where jobs run. Either kind of pool is called from `width` threads, each waiting for one job."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

from messagepassing.cluster import WorkerLost, cancellation, connect
from messagepassing.threads import finishes, in_background
from polytope.batching.jobs import Parcel, Solved

WORKER_COMMAND = [sys.executable, "-P", "-c", "from polytope.batching.worker import serve; serve()"]
MIN_CLUSTER_WIDTH = 16  # jobs on offer to a cluster that may yet grow


class LocalPool:
    """A process for each running job, so that one can be killed, or die, and harm no other.

    The libraries' pools outlive a parent that is killed, and cannot start inside a Dask worker.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self._idle = SimpleQueue[Popen]()

    def run(self, parcel: Parcel, cancelled: Callable[[], bool]) -> Solved:
        process = self._process()
        with TemporaryDirectory(prefix="polytope-") as folder:
            exchange = in_background(lambda: _exchange(process, folder, parcel))
            if not finishes(exchange, cancelled) or exchange.exception():
                raise WorkerLost(f"its worker died with status {_end(process)}")
        self._idle.put(process)
        reply = exchange.result()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        while not self._idle.empty():
            _end(self._idle.get())

    def _process(self) -> Popen:
        with suppress(Empty):
            while (process := self._idle.get_nowait()).poll() is not None:
                _end(process)
            return process
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a group of its own, it is spared the terminal's Ctrl-C, which the batch answers for it.
        return Popen(WORKER_COMMAND, stdin=PIPE, stdout=PIPE, env=environment, process_group=0)


def _exchange(process: Popen, folder: str, parcel: Parcel) -> Solved | Exception:
    assert process.stdin
    assert process.stdout
    process.stdin.write(pickle.dumps(folder) + pickle.dumps(parcel))
    process.stdin.flush()
    return pickle.load(process.stdout)


def _end(process: Popen) -> int:
    with suppress(OSError), process:  # which closes its pipes
        process.kill()
    return process.wait()


class ClusterPool:
    """The workers of a Dask scheduler, which itself hands a lost worker's jobs to the others."""

    def __init__(self, address: str) -> None:
        self._client = connect(address)
        self.width = max(2 * sum(self._client.nthreads().values()), MIN_CLUSTER_WIDTH)

    def run(self, parcel: Parcel, cancelled: Callable[[], bool]) -> Solved:
        from distributed import KilledWorker

        def job(packed: bytes) -> "Solved":  # quoted, or the class would travel with the function
            """A nested function travels as code, so the scheduler can unpack it without Polytope."""
            from polytope.batching.pools import run_on_dask_worker

            return run_on_dask_worker(packed)

        def disconnected() -> bool:
            return self._client.status != "running"

        try:
            if not disconnected():
                future = self._client.submit(job, pickle.dumps(parcel), pure=False)
                if finishes(future, lambda: cancelled() or disconnected()) and not disconnected():
                    return future.result()
        except KilledWorker:
            raise WorkerLost("every worker that took it died") from None
        except ImportError as error:
            raise WorkerLost(f"Dask's workers need Polytope, in the batch's version ({error})") from None
        raise WorkerLost("the connection to the scheduler was lost")

    def close(self) -> None:
        self._client.close()


_dask_processes = LocalPool(width=1)  # Dask's own threads decide how many run at once


def run_on_dask_worker(packed: bytes) -> Solved:
    return _dask_processes.run(pickle.loads(packed), cancellation())
