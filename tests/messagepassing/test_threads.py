import os
import time

import numpy  # noqa: F401  (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from messagepassing.budget import Budget, OverBudget
from messagepassing.threads import on_threads, one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_calls_leave_blas_as_they_found_it():
    with threadpool_limits(2):
        before = blas_threads()
        one_blas_thread.__enter__()
        one_blas_thread.__enter__()
        one_blas_thread.__exit__()
        assert blas_threads() == {1}
        one_blas_thread.__exit__()
        assert blas_threads() == before != {1}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_default_is_one_thread_for_each_core_that_the_process_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert Budget.of().threads == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_running_out_on_one_thread_does_not_hide_a_fault_on_another():
    def task(number, budget):
        if number == 0:
            raise OverBudget("the time ran out")
        while not budget.spent:
            time.sleep(0.001)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        on_threads(task, range(2), Budget(threads=2))


def test_the_reason_for_stopping_is_that_of_the_thread_that_stopped_first():
    def task(number, budget):
        if number == 1:
            raise OverBudget("it needs more memory")
        while not budget.spent:
            time.sleep(0.001)
        budget.require()

    with pytest.raises(OverBudget, match="more memory"):
        on_threads(task, range(2), Budget(threads=2))
