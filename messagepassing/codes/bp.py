"""Sum-product on whole parity checks, at a few nanoseconds an edge, for models that are nothing but a code.

A message is the odds of state 1. A check sends each bit the odds that the other bits miss its parity, from
forward and backward sums of positive terms, so that no logarithm is taken and nothing cancels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats, Ints, offsets_of
from messagepassing.codes.checks import Checks
from messagepassing.codes.construction import bit_count
from messagepassing.errors import InputError
from messagepassing.factors import Parity
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings
from messagepassing.kernels import kernel
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.structured import StructuredModel
from messagepassing.sumproduct.iteration import Iteration

LEAST_EDGES = 500  # below it the general engine is quick too, and it has a belief for each table
LOG_RANGE = 640.0  # of the odds that a bit's prior and all its messages multiply up to
LEAST_LOG_LIMIT = 40.0  # messages are held within a limit, which must lie beyond the precision of a double


class TannerGraph(NamedTuple):
    """The checks on the bits that are not known, and BP's state."""

    offsets: Ints
    bits: np.ndarray
    odd: Ints
    messages: Floats  # from the check to the bit, at each slot
    odds: Floats  # each bit's belief
    scratch: Floats


class DecodedWord(NamedTuple):
    """BP's hard decisions, which are an estimate even where they have the syndrome."""

    bits: np.ndarray
    has_syndrome: bool
    iterations: int


@dataclass(frozen=True, eq=False)
class _Decoder:
    checks: Checks
    logs: Floats  # of each bit's own table, in a row
    constant: float
    forced: Ints  # the state that a zero in its own table leaves a bit, or −1
    odds: Floats  # of the own table, and 1 if the bit is forced
    limit: float  # on the odds of a message, and on their inverse
    bit_count: int | None  # if the other variables are the syndrome

    @staticmethod
    def of(model: StructuredModel) -> "_Decoder | None":
        arities, bits = model.scopes
        is_binary = (model.cardinalities == 2).all()
        has_couplings = model.tables.layout.arities.max(initial=0) > 1
        odd = [factor.odd for factor in model.structured if isinstance(factor, Parity)]
        if has_couplings or not is_binary or len(odd) < len(arities) or not arities.all():
            return None
        graph = FactorGraph.of(model.tables)[0]
        logs = graph.unary.reshape(-1, 2)
        forced = np.where(logs.min(axis=1) == -np.inf, logs.argmax(axis=1), -1)
        log_odds = np.diff(np.where(forced[:, None] < 0, logs, 0.0))[:, 0]
        log_limit = min(LOG_RANGE / 4, (LOG_RANGE - np.abs(log_odds).max()) / np.bincount(bits).max())
        if log_limit <= 1:
            return None
        layout = Layout(model.cardinalities, offsets_of(arities), bits)
        checks, limit = Checks(layout, np.array(odd)), math.exp(log_limit)
        return _Decoder(checks, logs, graph.constant, forced, np.exp(log_odds), limit, bit_count(model))

    def tanner_graph(self, states: Ints) -> TannerGraph:
        """BP's start, given the states that are known."""
        layout = self.checks.layout
        size = len(layout.scope_variables)
        graph = TannerGraph(
            offsets=np.zeros(layout.factor_count + 1, np.int64),
            bits=np.empty(size + 1, np.uint32),
            odd=self.checks.odd.astype(np.int64),
            messages=np.ones(size),
            odds=self.odds.copy(),
            scratch=np.empty((layout.arities.max(), 4)),
        )
        _leave_out_known(layout.scope_offsets, layout.scope_variables, states, graph)
        return graph


_decoders: WeakKeyDictionary[Model, _Decoder | None] = WeakKeyDictionary()


def _decoder_of(model: Model) -> _Decoder | None:
    if isinstance(model, StructuredModel) and model not in _decoders:
        _decoders[model] = _Decoder.of(model)
    return _decoders.get(model)


def bp_on_checks(
    model: StructuredModel, observed: Ints, settings: Settings, damping: float | None = None
) -> Beliefs | None:
    """Sequential BP, with marginals over the model's own states. None leaves the model to the general engine.

    That also gets every contradiction, and each run in which the limit on messages could have mattered.
    """
    decoder = _decoder_of(model) if len(model.scopes[1]) >= LEAST_EDGES else None
    if not decoder or decoder.limit < math.exp(LEAST_LOG_LIMIT):
        return None
    states = decoder.checks.peeled(np.where(observed < 0, decoder.forced, observed))
    if states is None:
        return None
    graph, progress = decoder.tanner_graph(states), Iteration(settings)
    progress.run(lambda damping: _sweep(graph, decoder.limit, damping), damping)
    marginals = np.empty((len(states), 2))
    log_z = decoder.constant + _conclude(graph, decoder.limit, decoder.logs, states, marginals)
    if not math.isfinite(log_z):
        return None
    details = {"damping": progress.damping}
    return Beliefs(*progress.outcome, log_z=log_z, marginals=marginals.ravel(), details=details)


def decode_syndrome(model: Model, syndrome: ArrayLike, *, iterations: int = 50) -> DecodedWord:
    """BP as decoders run it: until the hard decisions have the syndrome.

    The model is one of `from_check_matrix` or `from_stim`. A syndrome may leave out the last checks, such
    as observables.
    """
    decoder = _decoder_of(model) if isinstance(model, Model) else None
    if not decoder or decoder.bit_count is None:
        if isinstance(model, Model) and bit_count(model) is not None:
            raise InputError("decode_syndrome cannot hold this model's priors or degrees; use infer or solve")
        raise InputError("decode_syndrome needs a model from from_check_matrix or from_stim")
    given, checks = np.asarray(syndrome), len(decoder.checks.odd)
    if given.ndim != 1 or len(given) > checks or not np.array_equal(given, given == 1):
        raise InputError(f"a syndrome must list 0 or 1 for each of up to {checks:,} checks")
    if iterations < 1:
        raise InputError(f"iterations must be at least 1, not {iterations}")
    states, first = decoder.forced.copy(), decoder.bit_count
    states[first : first + len(given)] = given
    graph = decoder.tanner_graph(states)
    sweeps, is_met = 0, False
    while sweeps < iterations and not is_met:
        _sweep(graph, decoder.limit, 0.0)
        sweeps += 1
        is_met = _meets_checks(graph, len(given))
    bits = np.where(states[:first] < 0, graph.odds[:first] > 1, states[:first])
    return DecodedWord(bits.astype(np.uint8), is_met, sweeps)


@kernel
def _meets_checks(graph: TannerGraph, count: int) -> bool:
    """Whether the hard decisions meet the first checks."""
    for check in range(count):
        parity = graph.odd[check]
        for slot in range(graph.offsets[check], graph.offsets[check + 1]):
            parity ^= graph.odds[graph.bits[slot]] > 1
        if parity:
            return False
    return True


@kernel
def _leave_out_known(offsets: Ints, bits: Ints, states: Ints, graph: TannerGraph) -> None:
    kept = 0
    for check in range(len(graph.odd)):
        for slot in range(offsets[check], offsets[check + 1]):
            graph.bits[kept] = bits[slot]
            kept += states[bits[slot]] < 0
            graph.odd[check] ^= states[bits[slot]] > 0
        graph.offsets[check + 1] = kept


@kernel
def _sweep(graph: TannerGraph, limit: float, damping: float) -> float:
    """Update each check in turn. Returns the largest change in a belief, or in the odds of a rising state."""
    offsets, bits, odd, messages, beliefs, scratch = graph
    residual = 0.0
    for check in range(len(odd)):
        start, count = np.uint64(offsets[check]), np.uint64(offsets[check + 1] - offsets[check])
        fits, misses = 1.0 - odd[check], 1.0 * odd[check]
        for k in range(count):
            incoming = beliefs[bits[start + k]] / messages[start + k]
            zero = 1 / (1 + incoming)
            one = incoming * zero
            scratch[k, 0], scratch[k, 1], scratch[k, 2], scratch[k, 3] = fits, misses, zero, incoming
            fits, misses = fits * zero + misses * one, misses * zero + fits * one
        even, uneven = 1.0, 0.0
        for back in range(count):
            k = count - back - np.uint64(1)  # type: ignore[assignment]
            fits, misses, zero, incoming = scratch[k, 0], scratch[k, 1], scratch[k, 2], scratch[k, 3]
            message = (fits * uneven + misses * even) / (fits * even + misses * uneven)
            message = min(max(message, 1 / limit), limit)
            if damping:
                message = message ** (1 - damping) * messages[start + k] ** damping
            old, new = beliefs[bits[start + k]], incoming * message
            messages[start + k], beliefs[bits[start + k]] = message, new
            is_rising = (new > old) == (old < 1)
            scale = max(new, old) if is_rising else (1 + new) * (1 + old)
            residual = max(residual, abs(new - old) / scale)
            one = incoming * zero
            even, uneven = even * zero + uneven * one, uneven * zero + even * one
    return residual


@kernel
def _conclude(graph: TannerGraph, limit: float, logs: Floats, states: Ints, marginals: Floats) -> float:
    """Fill in the marginals, and return the Bethe estimate Σ ln Z_check + Σ ln Z_bit − Σ ln Z_edge.

    It is NaN if a message is at its limit and its bit's belief is not as good as certain of the same state.
    """
    offsets, bits, odd, messages, beliefs, _ = graph
    total, product, certain = 0.0, 1.0, math.exp(LEAST_LOG_LIMIT / 2)
    for check in range(len(odd)):
        fits, misses = 1.0 - odd[check], 1.0 * odd[check]
        for slot in range(offsets[check], offsets[check + 1]):
            belief, message = beliefs[bits[slot]], messages[slot]
            if (message >= limit / 2 and belief < certain) or (message <= 2 / limit and belief > 1 / certain):
                return np.nan
            zero = 1 / (1 + belief)
            one = belief * zero / message
            fits, misses = fits * zero + misses * one, misses * zero + fits * one
            if not 1e-100 < fits + misses < 1e100:
                scale = fits + misses
                total, fits, misses = total + math.log(scale), fits / scale, misses / scale
        total += math.log(fits)
    for bit in range(len(states)):
        if states[bit] < 0:
            marginals[bit, 0] = 1 / (1 + beliefs[bit])
            marginals[bit, 1] = beliefs[bit] * marginals[bit, 0]
            total += logs[bit, 0]
            product *= 1 + beliefs[bit]
            if product > 1e20:
                total, product = total + math.log(product), 1.0
        else:
            marginals[bit, 0], marginals[bit, 1] = 1 - states[bit], states[bit]
            total += logs[bit, states[bit]]
    return total + math.log(product)
