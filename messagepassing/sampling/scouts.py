"""Scouts: runs that start in modes opposed to an estimate, to see whether it has missed one.

Runs from random starts can all fall into the mode with the widest basin, and then agree on a wrong answer.
"""

from itertools import cycle, islice

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.sampling.sampler import Sampler

FORCE = 1e9  # in nats
PULLS = (FORCE, 0.1, 30.0, 4.0)  # from one that overrides the model to one that only breaks its ties
RARE = 0.01  # states below this probability are about equally likely aims


def opposed_modes(
    sampler: Sampler, marginals: Floats, count: int, rng: Generator, budget: Budget
) -> list[Ints]:
    """About `count` states of positive weight. Each variable aims at a state that the estimate finds rare.

    By turns, all variables are pulled to their aims, or one is held at its aim and the couplings alone
    place the others. The second finds ordered modes, however their states are numbered. One more scout
    seeks the best assignment among all the rare states, which random aims miss where states are many.
    """
    layout, unary = sampler.graph.layout, sampler.graph.unary
    if not layout.variable_count:
        return []
    states = [sampler.mode(unary - FORCE * (marginals > RARE), rng, budget)]
    for pull in islice(cycle(PULLS), count // 2):
        rarity = rng.gumbel(size=len(unary)) - np.log(marginals + RARE)
        aims = layout.state_offsets[:-1] + layout.best_states(np.where(unary > -np.inf, rarity, -np.inf))
        pulled = unary.copy()
        pulled[aims] += pull
        held = np.where(unary > -np.inf, 0.0, -np.inf)
        held[rng.choice(aims)] += FORCE
        budget.require()
        states += [sampler.mode(pulled, rng, budget), sampler.mode(held, rng, budget)]
    return [state for state in states if state is not None]
