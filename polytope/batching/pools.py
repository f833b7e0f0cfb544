"""Where jobs run. Either kind of pool is called from `width` threads, each waiting for one job."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from messagepassing.errors import InputError, notices
from polytope.batching.jobs import Parcel
from polytope.batching.worker import Solved, work

WORKER_COMMAND = [sys.executable, "-P", "-c", "from polytope.batching.worker import serve; serve()"]
CONNECTION_SECONDS = 10
POLL_SECONDS = 0.5
MIN_CLUSTER_WIDTH = 16  # jobs on offer to a cluster that may yet grow


class WorkerDied(Exception):
    pass


class LocalPool:
    """A process for each calling thread, so that one's death harms no other job.

    `multiprocessing` would import the caller's script again, and its pools break whole when a worker dies.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def run(self, parcel: Parcel) -> Solved:
        process = self._own_process()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(parcel, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise WorkerDied(f"its worker died with status {_end(process)}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._processes.values():
            _end(process)

    def _own_process(self) -> subprocess.Popen[bytes]:
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise WorkerDied("the batch has stopped")
            if thread not in self._processes or self._processes[thread].returncode is not None:
                self._processes[thread] = subprocess.Popen(
                    WORKER_COMMAND,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    process_group=0,  # Ctrl-C reaches the batch alone, which ends its workers
                )
            return self._processes[thread]


def _end(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    with suppress(OSError), process:  # which closes its pipes, and waits
        pass
    return process.wait()


class ClusterPool:
    """The workers of a Dask scheduler, which itself hands a lost worker's jobs to the others."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("a scheduler needs Dask: install Polytope with its `dask` extra") from None
        try:
            self._client = Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{address}: cannot reach a Dask scheduler there ({error})") from None
        threads = sum(self._client.nthreads().values())
        if not threads:
            notices.warning("The scheduler has no workers yet. Waiting for some.")
        self.width = max(2 * threads, MIN_CLUSTER_WIDTH)

    def run(self, parcel: Parcel) -> Solved:
        from distributed import KilledWorker

        self._require_connection()
        future, finished = self._client.submit(work, parcel, pure=False), threading.Event()
        future.add_done_callback(lambda _: finished.set())
        while not finished.wait(POLL_SECONDS):  # Dask's own wait never ends if the scheduler is lost
            self._require_connection()
        self._require_connection()
        try:
            return future.result()
        except KilledWorker:
            raise WorkerDied("every worker that took it died") from None

    def close(self) -> None:
        self._client.close()

    def _require_connection(self) -> None:
        if self._client.status != "running":
            raise WorkerDied("the connection to the scheduler was lost")
