"""Seeded families of models. The same arguments always give the same model.

Pairwise families share one energy, with J_uv drawn for each edge and h for each state:

    θ(x) = Σ_uv J_uv · (+1 if x_u = x_v else −1) + Σ_v h_v(x_v)

With two states h_v = (−h, +h), which is the Ising model on spins ±1.
"""

from collections.abc import Callable
from typing import Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arguments import flag, whole_numbers
from messagepassing.arrays import Ints
from messagepassing.errors import InputError, shown
from messagepassing.model import Model
from messagepassing.validation import MAX_ARITY, MAX_ENTRIES, MAX_LOG_MAGNITUDE

Distribution = Literal["uniform", "normal", "constant"]


class Energy(TypedDict, total=False):
    """The keywords of `on_graph`, which every pairwise family passes on."""

    states: int
    coupling: float
    field: float
    frustration: float
    distribution: Distribution
    tables: Literal["potts", "random"]
    seed: int


def on_graph(
    variables: int,
    edges: ArrayLike,
    *,
    states: int = 2,
    coupling: float = 1.0,
    field: float = 1.0,
    frustration: float = 0.5,
    distribution: Distribution = "uniform",
    tables: Literal["potts", "random"] = "potts",
    seed: int = 0,
) -> Model:
    """A pairwise model on `edges`, of shape (count, 2): a factor for each variable, then one for each edge.

    |J| is `coupling` times a draw that is uniform on [0, 1], half-normal or constant. An edge repels
    with probability `frustration`, so 0 gives a ferromagnet. Fields are uniform on ±`field`, or
    normal with that deviation if the couplings are. With `tables="random"` each entry draws its own J.
    """
    _require_counts(variables=variables, states=states)
    _require_reals(coupling=coupling, field=field, frustration=frustration)
    pairs = _pairs(edges)
    _require(states >= 1, f"a variable needs at least one state, not {states}")
    _require(0 <= frustration <= 1, f"frustration is a probability, not {frustration}")
    _require_choice("tables", tables, ["potts", "random"])
    _require_room(variables * states + len(pairs) * states**2)
    rng = _generator(seed)
    draws: dict[str, Callable] = {"uniform": rng.random, "normal": rng.standard_normal, "constant": np.ones}
    _require_choice("distribution", distribution, list(draws))
    shape = (len(pairs), 1, 1) if tables == "potts" else (len(pairs), states, states)
    strengths = coupling * np.abs(draws[distribution](shape))
    strengths *= np.where(rng.random(shape) < frustration, -1, 1)
    size = (variables, 1 if states == 2 else states)
    fields = field * (rng.normal(size=size) if distribution == "normal" else rng.uniform(-1, 1, size))
    if states == 2:
        fields = fields * [-1, 1]
    signs = 2 * np.eye(states) - 1 if len(pairs) else np.zeros((0, states, states))
    factors = [(np.arange(variables)[:, None], fields), (pairs, strengths * signs)]
    return Model.from_tables(np.full(variables, states), factors, log=True)


def grid(rows: int, columns: int | None = None, *, periodic: bool = False, **energy: Unpack[Energy]) -> Model:
    """A lattice numbered row by row, square by default. `periodic` joins the ends of sides longer than 2."""
    columns = rows if columns is None else columns
    _require_counts(rows=rows, columns=columns)
    _require_room(rows * columns)
    periodic = flag(periodic, "periodic")
    sites = np.arange(rows * columns).reshape(rows, columns)
    edges = []
    for lines in (sites, sites.T):
        closed = np.hstack([lines, lines[:, :1]]) if periodic and lines.shape[1] > 2 else lines
        edges.append(np.stack([closed[:, :-1].ravel(), closed[:, 1:].ravel()], axis=1))
    return on_graph(rows * columns, np.concatenate(edges), **energy)


def spin_glass(
    rows: int, columns: int | None = None, *, periodic: bool = False, **energy: Unpack[Energy]
) -> Model:
    """The Edwards–Anderson model: a binary grid with normal couplings and fields."""
    defaults: Energy = {"distribution": "normal"}
    return grid(rows, columns, periodic=periodic, **(defaults | energy))


def potts(
    rows: int, columns: int | None = None, *, periodic: bool = False, **energy: Unpack[Energy]
) -> Model:
    """A grid of three states by default, whose neighbours prefer to agree."""
    defaults: Energy = {"states": 3, "frustration": 0.0}
    return grid(rows, columns, periodic=periodic, **(defaults | energy))


def chain(length: int, *, periodic: bool = False, **energy: Unpack[Energy]) -> Model:
    """A path or, if `periodic`, a cycle."""
    _require_counts(length=length)
    return grid(1, length, periodic=periodic, **energy)


def tree(variables: int, **energy: Unpack[Energy]) -> Model:
    """A random recursive tree: each variable's parent is uniform among those before it."""
    _require_counts(variables=variables)
    _require_room(variables)
    children = np.arange(1, variables)
    parents = _generator(energy.get("seed", 0)).spawn(1)[0].integers(children)
    return on_graph(variables, np.stack([parents, children], axis=1), **energy)


def complete(variables: int, **energy: Unpack[Energy]) -> Model:
    """An edge between every two variables."""
    _require_counts(variables=variables)
    _require_room(2 * variables**2)
    return on_graph(variables, np.stack(np.triu_indices(variables, 1), axis=1), **energy)


def random_factor_graph(
    variables: int,
    factors: int,
    *,
    arity: int = 3,
    states: int = 2,
    coupling: float = 1.0,
    field: float = 1.0,
    zeros: float = 0.0,
    seed: int = 0,
) -> Model:
    """Normal log-tables on uniformly drawn scopes, after a factor for each variable.

    Each entry is zero with probability `zeros`, but for one hidden assignment, so the model is feasible.
    """
    _require_counts(variables=variables, factors=factors, arity=arity, states=states)
    _require_reals(coupling=coupling, field=field, zeros=zeros)
    widest = min(variables, MAX_ARITY)
    _require(arity <= widest, f"{variables} variables allow no factor of arity {arity}")
    _require(states >= 1, f"a variable needs at least one state, not {states}")
    _require(0 <= zeros <= 1, f"zeros is a probability, not {zeros}")
    _require_room(variables * states + factors * max(arity, states**arity))
    rng = _generator(seed)
    scopes = _distinct_draws(rng, variables, factors, arity)
    tables = coupling * rng.normal(size=(factors, *[states] * arity))
    unary = np.arange(variables)[:, None], field * rng.normal(size=(variables, states))
    forbidden = rng.random(tables.shape) < zeros
    forbidden[np.arange(factors), *rng.integers(states, size=variables)[scopes].T] = False
    tables[forbidden] = -np.inf
    return Model.from_tables(np.full(variables, states), [unary, (scopes, tables)], log=True)


def _distinct_draws(rng: np.random.Generator, population: int, count: int, size: int) -> Ints:
    """`count` rows, each `size` draws without replacement."""
    rows = np.zeros((count, size), np.int64)
    for position in range(size):
        draws = rng.integers(population - position, size=count)
        for taken in np.sort(rows[:, :position], axis=1).T:
            draws += draws >= taken
        rows[:, position] = draws
    return rows


def _generator(seed: int) -> np.random.Generator:
    _require_counts(seed=seed)
    return np.random.default_rng(seed)


def _pairs(edges: ArrayLike) -> Ints:
    ends = whole_numbers(edges, "edges")
    are_pairs = not ends.size or ends.shape[-1:] == (2,)
    _require(are_pairs, f"edges need the shape (count, 2), not {ends.shape}")
    return ends.reshape(-1, 2)


def _require_counts(**counts: object) -> None:
    for name, count in counts.items():
        is_count = isinstance(count, int | np.integer) and not isinstance(count, bool) and bool(count >= 0)
        _require(is_count, f"{name} must be a whole number, 0 or more, not {shown(count)}")


def _require_reals(**values: float) -> None:
    for name, value in values.items():
        fits = isinstance(value, int | float | np.integer | np.floating) and abs(value) <= MAX_LOG_MAGNITUDE
        _require(fits, f"{name} must be a number within ±{MAX_LOG_MAGNITUDE:g}, not {shown(value)}")


def _require_choice(name: str, value: object, choices: list[str]) -> None:
    is_known = isinstance(value, str) and value in choices
    _require(is_known, f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not {shown(value)}")


def _require_room(entries: int) -> None:
    _require(entries <= MAX_ENTRIES, f"the model would pass the limit of {MAX_ENTRIES:,} entries")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
