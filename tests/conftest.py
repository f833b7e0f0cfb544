import signal
import time
from types import SimpleNamespace

import pytest

import tests.polytope.proof.recipes  # noqa: F401  (first, so that a seed always draws the same recipe)

# A shell starts a background job with Ctrl-C ignored, and the tests that send one would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These test the searches, or what `solve` does with one, on models so small that it would start none.
SEARCH_TESTS = (
    "provers/map/",
    "provers/marginal_map/",
    "provers/mini_buckets/",
    "provers/partition/",
    "provers/test_solving.py",
    "auditing/test_auditing.py",
    "batching/test_batch.py",
    "reporting/test_report.py",
    "test_second_checker.py",
)


def _skip_to_search(monkeypatch):
    monkeypatch.setattr("polytope.provers.solving.direct_bound", lambda *_, **__: None)
    monkeypatch.setattr("polytope.provers.solving.suits_narrowing", lambda *_: False)


@pytest.fixture(params=["defaults", "search"])
def route(request, monkeypatch):
    """A test that names this runs twice: with `solve` as users have it, and with its search alone."""
    if request.param == "search":
        _skip_to_search(monkeypatch)


@pytest.fixture(autouse=True)
def _searching(request, monkeypatch):
    if "route" not in request.fixturenames and any(part in request.path.as_posix() for part in SEARCH_TESTS):
        _skip_to_search(monkeypatch)


@pytest.fixture
def cpu_clock(monkeypatch):
    """Budgets and `clock` count this process's CPU time, which a busy machine does not inflate."""
    offset = time.monotonic() - time.process_time()
    cpu_time = SimpleNamespace(monotonic=lambda: offset + time.process_time())
    monkeypatch.setattr("messagepassing.budget.time", cpu_time)
