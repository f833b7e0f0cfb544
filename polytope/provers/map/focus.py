"""What the parts of a MAP search share."""

from dataclasses import dataclass

from polytope.proof.derivation import Problem
from polytope.provers.ledger import Ledger


@dataclass(eq=False)
class Focus:
    """A ledger, and the smallest and tightest problem so far whose solution would close it."""

    ledger: Ledger
    problem: Problem
