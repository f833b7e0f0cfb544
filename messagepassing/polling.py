"""Cut a kernel's work into calls that are short enough for a budget to be polled between them."""

from collections.abc import Iterator

from messagepassing.budget import Budget

STEPS_PER_CALL = 5_000_000


def polled_calls(sweeps: int, steps_each: int, budget: Budget) -> Iterator[range]:
    """The sweeps of each call in turn. There is no further call once the budget is spent."""
    most = 1 + STEPS_PER_CALL // (1 + steps_each)
    for first in range(0, sweeps, most):
        yield range(first, min(first + most, sweeps))
        if budget.spent:
            return
