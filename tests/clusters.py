"""Dask clusters on loopback. Workers in this process start at once, and a test can tamper with them."""

import logging
import subprocess
import sys
from contextlib import contextmanager

import pytest

from messagepassing.cluster import Cluster
from polytope.provers import crew

LOOPBACK = "127.0.0.1"


@contextmanager
def loopback_cluster(workers):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(2) as cluster:
        yield cluster


@contextmanager
def worker_process(cluster, folder):
    """One more worker, in a process and a folder of its own."""
    command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
    command += ["--nthreads", "1", "--no-nanny", "--local-directory", folder]
    command += ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            cluster.wait_for_workers(len(cluster.workers) + 1, timeout=120)
            yield process
        finally:
            process.kill()


@pytest.fixture
def requests(monkeypatch):
    """The worker and the reply of each request that is sent."""
    sent, submit = [], Cluster.submit

    def recorded(self, worker, *arguments):
        sent.append((worker, submit(self, worker, *arguments)))
        return sent[-1][1]

    monkeypatch.setattr(Cluster, "submit", recorded)
    return sent


def answered(requests):
    return sum(reply.done() and not reply.exception() for _, reply in requests)


def tamper(monkeypatch, damage):
    """Pass each reply of the workers in this process through `damage`."""
    honest = crew._Site.__call__
    monkeypatch.setattr(crew._Site, "__call__", lambda site, request: damage(honest(site, request)))
