import threading

import pytest

from messagepassing import generators
from messagepassing.budget import Budget
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers.ledger import Ledger
from polytope.provers.scheduler import Policy, Scheduler


@pytest.fixture
def ledger():
    return Ledger(pose(generators.grid(3), Question("map"), Budget()))


def test_provers_that_are_finished_or_out_of_memory_get_no_more_turns(ledger):
    calls = []

    def finishing(turn):
        calls.append("finishing")
        return calls.count("finishing") < 3

    def too_large(turn):
        calls.append("too large")
        Budget(memory=1).require(2)

    assert not Scheduler(ledger, [(finishing, 1), (too_large, 1)])(Budget())
    assert calls == ["finishing", "too large", "finishing", "finishing"]


def test_in_order_each_gets_every_thread_and_its_share_of_what_is_left(ledger):
    turns = []

    def noting(turn):
        turns.append((round(turn.seconds_left, -1), turn.threads))
        return False

    Scheduler(ledger, [(noting, 1), (noting, 1), (noting, 2)], Policy.IN_ORDER)(Budget.of(1200, threads=4))
    assert turns == [(300, 4), (400, 4), (1200, 4)]


def test_side_by_side_provers_run_at_once_and_divide_the_memory(ledger):
    both, memories = threading.Barrier(2, timeout=60), []

    def waiting(turn):
        both.wait()
        memories.append(turn.memory)
        return False

    Scheduler(ledger, [(waiting, 1), (waiting, 1)], Policy.SIDE_BY_SIDE)(Budget.of(600, 1000, threads=2))
    assert memories == [500, 500]


def test_a_fault_in_one_prover_stops_the_others_and_is_raised(ledger):
    def faulty(turn):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        Scheduler(ledger, [(lambda turn: True, 1), (faulty, 1)])(Budget(threads=2))


def test_with_no_time_limit_a_turn_in_order_still_ends(ledger):
    turns = []

    def noting(turn):
        turns.append(turn.seconds_left)
        return False

    Scheduler(ledger, [(noting, 1), (noting, 1)], Policy.IN_ORDER)(Budget())
    assert turns[0] < turns[1] == float("inf")


class Divided:
    """Returns only once `wanted` threads are in it together."""

    def __init__(self, wanted, leads):
        self.has_met = threading.Event()
        self.together = threading.Barrier(wanted, self.has_met.set, timeout=60)
        self.leads, self.has_spare_work = leads, True

    def __call__(self, turn):
        self.together.wait()
        return False


def test_a_divisible_prover_takes_every_lane_that_nothing_else_wants(ledger):
    assert not Scheduler(ledger, [(Divided(3, leads=False), 1)])(Budget(threads=3))


def test_a_divisible_prover_that_leads_goes_before_a_light_rival(ledger):
    leader, seen = Divided(2, leads=True), []
    provers = [(leader, 100), (lambda turn: seen.append(leader.has_met.is_set()), 1e-9)]
    assert not Scheduler(ledger, provers)(Budget(threads=2))
    assert seen == [True]


def test_an_idle_lane_joins_the_scheduler_of_another_component(ledger):
    inner = Scheduler(ledger, [(Divided(2, leads=False), 1)])
    assert not Scheduler(ledger, [(inner, 1), (lambda turn: False, 1)], Policy.SIDE_BY_SIDE)(
        Budget(threads=2)
    )
