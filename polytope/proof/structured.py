"""The tables that the checker puts in place of structured factors. See `docs/rules/structured.md`."""

from functools import lru_cache

import numpy as np

from messagepassing.decomposition import Decomposition
from polytope.proof.rounding import Balls, logs_of


@lru_cache(maxsize=1)  # one model is often posed with many cases of evidence
def decomposed_entries(decomposition: Decomposition) -> Balls:
    """The logs of the model's own tables, followed by those of the links.

    A weight with a relative error of e < 1/2 has a log that is off by less than 2e.
    """
    tables = decomposition.tables
    given = Balls.exact(tables.entries) if tables.is_log else logs_of(tables.entries)
    links = logs_of(decomposition.weights)
    radius = np.where(links.middle == -np.inf, 0.0, links.radius + 2 * decomposition.relative_errors)
    return Balls.joined(given, Balls(links.middle, radius))
