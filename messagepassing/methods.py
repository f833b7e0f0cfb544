"""`infer`: run any method by name."""

import inspect
import math
import numbers
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, get_args, get_type_hints

from messagepassing.budget import Budget, OverBudget
from messagepassing.errors import InputError
from messagepassing.fields.routing import on_field
from messagepassing.formats import PathLike, as_evidence, as_query
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Inference, Settings
from messagepassing.likelihoods import Likelihoods, likelihood_of, weighted
from messagepassing.model import Evidence, Model, Query
from messagepassing.restriction import Restriction
from messagepassing.structured import StructuredModel

METHODS = {  # name: the module that has a function of that name
    "exact": "elimination",
    **dict.fromkeys(["bp", "max-product"], "sumproduct.bp"),
    "trw": "sumproduct.trw",
    **dict.fromkeys(["gbp", "double-loop"], "sumproduct.gbp"),
    "mean-field": "sumproduct.mean_field",
    **dict.fromkeys(["mplp", "mplp-cycle", "trws", "primal-dual"], "maxproduct.methods"),
    **dict.fromkeys(
        ["hybrid", "hybrid-trw", "mixed-product", "em", "beam", "sum-decoding", "max-decoding"], "marginalmap"
    ),
    **dict.fromkeys(["gibbs", "auxiliary", "swendsen-wang", "ais"], "sampling.methods"),
    **dict.fromkeys(["monte-carlo-em", "annealed-mmap"], "sampling"),
}
NEED_A_QUERY = {"monte-carlo-em", "annealed-mmap"}
NEED_A_QUERY |= {name for name, home in METHODS.items() if home == "marginalmap"}
MAXIMISING = {"max-product"} | {name for name, home in METHODS.items() if home.startswith("maxproduct.")}
SCALARS = {bool: bool, float: numbers.Real, int: numbers.Integral, str: str}


def method_named(name: str) -> Callable[..., Beliefs]:
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    return getattr(import_module(f"messagepassing.{METHODS[name]}"), name.replace("-", "_"))


def infer(
    model: Model | PathLike,
    method: str,
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    query: Query | PathLike | None = None,
    iterations: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    time_limit: float = math.inf,
    memory: int | str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Inference:
    """Estimates from one method, with no proof. Further keywords, such as `damping`, go to the method."""
    method = method.lower()
    function, model = method_named(method), weighted(model, likelihood)
    started, budget = time.perf_counter(), Budget.of(time_limit, memory, threads)
    _check_options(method, function, options, has_query=query is not None)
    observed = as_evidence(model, evidence)
    queried = None if query is None else as_query(model, query)
    maximised = None if queried is None else model.queried(queried)
    settings = Settings(iterations, tolerance, seed, maximised, budget)
    try:
        beliefs, way_back = _run(method, model, observed, settings, options)
    except OverBudget as error:
        raise InputError(f"method {method} cannot run on this model: {error}") from error
    marginals = assignment = None
    if beliefs.marginals is not None:
        flat = way_back.marginals(beliefs.marginals) if way_back else beliefs.marginals
        marginals = model.layout.per_variable(flat)
    if beliefs.assignment is not None:
        states = way_back.assignment(beliefs.assignment) if way_back else beliefs.assignment
        assignment = tuple(None if state < 0 else state for state in states.tolist())
    return Inference(
        method=method,
        evidence=tuple(sorted(observed.items())),
        query=queried,
        converged=beliefs.converged,
        stop=beliefs.stop,
        iterations=beliefs.iterations,
        residual=beliefs.residual,
        log_z=beliefs.log_z,
        marginals=marginals,
        assignment=assignment,
        value=beliefs.value,
        dual=beliefs.dual,
        details=beliefs.details,
        seconds=time.perf_counter() - started,
        beliefs=beliefs,
        summing=method not in MAXIMISING,
        model=model,
        likelihood=likelihood_of(model),
    )


def _run(
    method: str, model: Model, observed: Evidence, settings: Settings, options: dict[str, Any]
) -> tuple[Beliefs, Restriction | None]:
    """The method's beliefs, and the way back unless they are in the model's terms already."""
    for shortcut in (_on_whole_checks, on_field):
        if beliefs := shortcut(method, model, observed, settings, options):
            return beliefs, None
    summing = method not in MAXIMISING
    graph, way_back = FactorGraph.of(model, observed, summing=summing, budget=settings.budget)
    if isinstance(model, StructuredModel) and settings.maximised is not None:
        settings = replace(settings, maximised=model.decomposition(summing).maximised(settings.maximised))
    return method_named(method)(graph, settings, **options), way_back


def _on_whole_checks(
    method: str, model: Model, observed: Evidence, settings: Settings, options: dict[str, Any]
) -> Beliefs | None:
    """BP on a code needs no factor graph."""
    if method != "bp" or not isinstance(model, StructuredModel) or options.keys() - {"damping"}:
        return None
    from messagepassing.codes.bp import bp_on_checks

    return bp_on_checks(model, model.observed_states(observed), settings, **options)


def _check_options(
    method: str, function: Callable[..., Beliefs], options: dict[str, Any], has_query: bool
) -> None:
    if method in NEED_A_QUERY and not has_query:
        raise InputError(f"method {method} needs a query: the variables to maximise")
    if has_query and method not in {*NEED_A_QUERY, "exact"}:
        takers = ", ".join(sorted(NEED_A_QUERY))
        raise InputError(f"method {method} takes no query; these do: exact, {takers}")
    if not options:
        return
    parameters = list(inspect.signature(function).parameters)[2:]
    hints = get_type_hints(function)
    for option, value in options.items():
        if option not in parameters:
            known = ", ".join(parameters) or "none"
            raise InputError(f"method {method} has no option {option!r}; it has: {known}")
        kinds = get_args(hints[option]) or (hints[option],)
        accepted = tuple(SCALARS[kind] for kind in kinds if kind in SCALARS)
        if isinstance(value, str | numbers.Real) and not isinstance(value, accepted):
            raise InputError(f"method {method}: {option} cannot be {value!r}")
