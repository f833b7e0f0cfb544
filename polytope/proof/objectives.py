"""From a proved interval on θ to the terms of the model's source: its cutoff, and its cost or count."""

import math
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.model import Model
from messagepassing.objectives import Objective, cutoff_of, objective_of, require_no_cutoff
from polytope.output import wording
from polytope.proof.derivation import Interval
from polytope.proof.whole_weights import has_whole_weights

# These terms leave θ(x) alone and rank no assignments, so a cutoff can be applied after them.
TERMS_UNDER_CUTOFF = {"constraints", "moments", "regions", "relaxation", "reweighted", "sherali_adams"}
# These terms ask about the model's own weights, so its source's sense still applies. Any other may not.
TERMS_OF_SAME_WEIGHTS = {
    *("factor_marginals", "marginals", "pseudomarginals", "top"),
    *("moments", "regions", "relaxation", "reweighted", "sherali_adams"),
}
MARGIN = 1e-12  # relative; far more than the error of the few operations that it follows
WORKING_DIGITS = 40
WHOLE_SUM = Objective("Z", sign=0, step=Fraction(1))
LOG_MOST_PINNED = 40  # beyond it, the logs of many whole numbers lie between two doubles

Ends = tuple[Fraction | float, Fraction | float]  # a float is infinite


@dataclass(frozen=True)
class SourceValue:
    """The answer as its file would state it. `exact` is None unless the interval leaves only one value."""

    name: str
    lower: float
    upper: float
    exact: int | float | None
    text: str


def require_terms_fit_cutoff(model: Model, keys: list[str]) -> None:
    for key in keys:
        if key not in TERMS_UNDER_CUTOFF:
            require_no_cutoff(model, f"a question with `{key}`")


def under_cutoff(model: Model, summed: Bools, interval: Interval) -> Interval:
    """What still holds once the assignments that the cutoff forbids have weight zero.

    No value rises. V is at least each θ(x), so below `least_allowed` nothing is left. A sum has N terms, of
    which the forbidden ones are at most the share ε = N · exp(most_forbidden − lower). So it falls by a
    factor of 1 − ε at most, and no marginal moves by more than ε. A single term stays whole, or is lost.
    """
    cutoff = cutoff_of(model)
    if cutoff is None:
        return interval
    if interval.upper < cutoff.least_allowed:
        return Interval(upper=-math.inf, findings=interval.findings)
    log_count = math.fsum(np.log(model.cardinalities[summed]))
    if log_count == 0 and interval.lower > cutoff.most_forbidden:
        return interval
    error = MARGIN * (1 + log_count + abs(cutoff.most_forbidden) + abs(interval.lower))
    log_share = log_count + cutoff.most_forbidden - interval.lower + error
    if not log_share < -1e-3:
        return Interval(upper=interval.upper, findings=interval.findings)
    share = math.exp(max(log_share, -600))
    lower = math.nextafter(interval.lower + math.log1p(-share) * (1 + MARGIN), -math.inf)
    marginals = interval.marginals
    if marginals:
        lows, highs = marginals
        marginals = np.nextafter(lows - share, -1), np.where(highs > 0, np.nextafter(highs + share, 2), 0)
    return interval._replace(lower=lower, marginals=marginals)


def keeps_weights(task: str, keys: list[str]) -> bool:
    """Whether these terms leave `source_value` true. Constraints keep a cost, but take terms from a sum."""
    others = set(keys) - TERMS_OF_SAME_WEIGHTS
    return not others or (task == "map" and others == {"constraints"})


def source_value(model: Model, task: str, lower: float, upper: float) -> SourceValue | None:
    """The optimal cost for `map`, or the count for `pr` and `mar`, if the model's source asks for that.

    Any other model has Z itself, where that is a whole number which the interval pins down.
    """
    objective = objective_of(model)
    if task in ("pr", "mar") and (objective is None or objective.sign):
        return _whole_sum(model, lower, upper)
    if objective is None or task not in (("map",) if objective.sign else ("pr", "mar")):
        return None
    if not objective.sign:
        return _stated(objective.name, *_count(objective, lower, upper))
    if upper == -math.inf:
        return None
    low, high = on_steps(objective, lower, upper)
    if objective.sign < 0:
        low, high = -high, -low
    return _stated(objective.name, _decimal(low, ROUND_FLOOR), _decimal(high, ROUND_CEILING))


def on_steps(objective: Objective, lower: float, upper: float) -> Ends:
    """From bounds on some θ(x), bounds on what it would be if the source's decimals had not been rounded."""
    rounding, step = Fraction(objective.rounding), objective.step
    low = Fraction(lower) - rounding if math.isfinite(lower) else lower
    high = Fraction(upper) + rounding if math.isfinite(upper) else upper
    if step and math.isfinite(lower):
        low = math.ceil(low / step) * step
    if step and math.isfinite(upper):
        high = math.floor(high / step) * step
    return low, high


def value_of(model: Model, assignment: Ints) -> tuple[float, float]:
    """Bounds on θ(x) in a model of log-tables. `fsum` rounds once, and keeps the sign of what it left out."""
    terms = model.entries[model.layout.selected_entries(assignment)].tolist()
    total = math.fsum(terms)
    rest = math.fsum([*terms, -total]) if total > -math.inf else 0.0
    low = math.nextafter(total, -math.inf) if rest < 0 else total
    return low, math.nextafter(total, math.inf) if rest > 0 else total


def outward_double(end: Fraction | Decimal | float, side: int) -> float:
    """The nearest double that is not below (side +1) or not above (−1) it."""
    nearest = float(end)
    is_inside = nearest < end if side > 0 else nearest > end
    return math.nextafter(nearest, side * math.inf) if is_inside else nearest + 0.0


def _whole_sum(model: Model, lower: float, upper: float) -> SourceValue | None:
    if not (-math.inf < upper < LOG_MOST_PINNED and has_whole_weights(model)):
        return None
    value = _stated(WHOLE_SUM.name, *_count(WHOLE_SUM, lower, upper))
    return None if value.exact is None else value


def _count(objective: Objective, lower: float, upper: float) -> tuple[Decimal, Decimal]:
    """`exp` of a decimal is correctly rounded, so its neighbours enclose the true value."""
    down, up = _context(ROUND_FLOOR), _context(ROUND_CEILING)
    rounding = Decimal(objective.rounding)
    low = max(down.next_minus(down.exp(down.subtract(Decimal(lower), rounding))), Decimal(0))
    high = up.next_plus(up.exp(up.add(Decimal(upper), rounding))) if upper > -math.inf else Decimal(0)
    if objective.step:
        return low.to_integral_value(ROUND_CEILING), high.to_integral_value(ROUND_FLOOR)
    return low, high


def _stated(name: str, low: Decimal, high: Decimal) -> SourceValue:
    exact: int | float | None = None
    if low == high:
        exact = int(low) if low == int(low) else float(low)
        text = f"{name} {_context(ROUND_FLOOR).normalize(low):f}"
    else:
        text = f"{name} in {wording.interval(low, high)}"
    return SourceValue(name, outward_double(low, -1), outward_double(high, +1), exact, text)


def _decimal(end: Fraction | float, rounding: str) -> Decimal:
    if isinstance(end, float):
        return Decimal(end)
    return _context(rounding).divide(end.numerator, end.denominator)


def _context(rounding: str) -> Context:
    return Context(WORKING_DIGITS, rounding, MIN_EMIN, MAX_EMAX, traps=[])
