"""The optima of the linear relaxations as exact fractions, straight from their definitions.

HiGHS proposes a basis. Rational arithmetic then solves it, and shows it to be primal and dual feasible.
"""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import combinations, product

import highspy
import numpy as np
from flint import fmpq, fmpq_mat

from messagepassing import Model


def frustrated_model(seed):
    """Logs in eighths on distinct, ascending scopes. Half have zeros, and many have loose relaxations."""
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 6)
    states = rng.choice([2, 2, 2, 3], count)
    states[0] = rng.choice([2, 2, 2, 2, 4, 5]) if count < 5 else 2
    zeros, tables = rng.choice([0, 0, 0.1, 0.25]), []
    for arity, share, size in ((1, 0.5, 3), (2, 0.8, 8), (3, rng.choice([0, 0.2]), 8)):
        for scope in combinations(range(count), arity):
            if rng.random() < share:
                shape = states[list(scope)]
                table = rng.integers(-size, size + 1, shape) + rng.integers(-24, 25) * (
                    np.indices(shape).sum(0) % 2
                )
                tables.append((scope, np.where(rng.random(shape) < zeros * (arity > 1), -np.inf, table / 8)))
    return Model.from_tables(states, tables, log=True)


def optimum(model, name, connected=False):
    """Of `local`, `cycle`, `marginal` or `sherali-adams:K`: a Fraction, or −inf."""
    states, tables = model.cardinalities.tolist(), {tuple(f.scope): f.log_table for f in model.factors}
    level = {"local": 1, "cycle": 1, "marginal": len(states)}.get(name) or int(name.split(":")[1])
    sets = [s for size in range(1, level + 1) for s in combinations(range(len(states)), size)]
    sets = [s for s in sets if not connected or _is_connected(s, tables)]
    scopes = sorted({*sets, *tables})

    def entries(scope, chosen=()):
        every = product(*(range(states[v]) for v in scope))
        return [(scope, x) for x in every if all(x[scope.index(v)] == s for v, s in chosen)]

    rows = [(dict.fromkeys(entries(scope), 1), 1, 1) for scope in scopes]  # (coefficients, least, most)
    for first, second in combinations(scopes, 2):
        shared = tuple(sorted(set(first) & set(second)))
        if shared and (first in sets or second in sets):
            for _, x in entries(shared):
                chosen = list(zip(shared, x, strict=True))
                row = dict.fromkeys(entries(first, chosen), 1) | dict.fromkeys(entries(second, chosen), -1)
                rows.append((row, 0, 0))
    if name == "cycle":
        rows += _metric_rows(states, tables, entries)
    costs = {key: table[key[1]] for scope, table in tables.items() for key in entries(scope)}
    zeros = {key: -1 for key, cost in costs.items() if cost == -math.inf}
    if zeros and _maximum(rows, zeros) < 0:
        return -math.inf
    rows += [({key: 1}, 0, 0) for key in zeros]
    return _maximum(rows, {key: cost for key, cost in costs.items() if key not in zeros})


def _is_connected(variables, scopes):
    reached = {variables[0]}
    for _ in variables:
        reached |= {v for scope in scopes if reached & set(scope) for v in scope if v in variables}
    return len(reached) == len(variables)


def _metric_rows(states, scopes, entries):
    """The cuts meet every cycle inequality exactly if they extend to all pairs and meet the triangles'."""

    def sides(k):
        return (
            [{s} for s in range(k)]
            if k > 4
            else [set(c) for n in range(1, k) for c in combinations(range(1, k), n)]
        )

    nodes = [(v, side) for v, k in enumerate(states) for side in sides(k)]
    for (i, (u, left)), (j, (v, right)) in combinations(enumerate(nodes), 2):
        for scope in scopes:
            if u != v and u in scope and v in scope:
                a, b = scope.index(u), scope.index(v)
                cut = [key for key in entries(scope) if (key[1][a] in left) != (key[1][b] in right)]
                yield dict.fromkeys(cut, 1) | {(i, j): -1}, 0, 0
    for triangle in combinations(range(len(nodes)), 3):
        links = list(combinations(triangle, 2))
        yield dict.fromkeys(links, -1), -2, math.inf
        for link in links:
            yield dict.fromkeys(links, 1) | {link: -1}, 0, math.inf


def _maximum(rows, costs):
    """max costs · x over x ≥ 0 and the rows, which are equations or lower limits."""
    columns = {key: place for place, key in enumerate(dict.fromkeys(key for row, *_ in rows for key in row))}
    solver = highspy.Highs()
    solver.silent()
    for key in columns:
        solver.addCol(-float(costs.get(key, 0)), 0, math.inf, 0, [], [])
    for row, least, most in rows:
        solver.addRow(least, most, len(row), [columns[key] for key in row], list(row.values()))
    solver.run()
    basis, basic = solver.getBasis(), highspy.HighsBasisStatus.kBasic
    keys = [key for key, status in zip(columns, basis.col_status, strict=True) if status == basic]
    tight = [row for row, status in zip(rows, basis.row_status, strict=True) if status != basic]
    exact = {key: fmpq(*float(costs.get(key, 0)).as_integer_ratio()) for key in columns}
    matrix = fmpq_mat([[row.get(key, 0) for key in keys] for row, *_ in tight])
    point = dict(zip(keys, matrix.solve(fmpq_mat([[least] for _, least, _ in tight])).entries(), strict=True))
    duals = matrix.transpose().solve(fmpq_mat([[exact[key]] for key in keys])).entries()

    assert min(point.values()) >= 0
    for row, least, most in rows:
        total = sum(value * point.get(key, 0) for key, value in row.items())
        assert total == least if least == most else total >= least
    prices = defaultdict(int)
    for (row, least, most), dual in zip(tight, duals, strict=True):
        assert least == most or dual <= 0
        for key, value in row.items():
            prices[key] += dual * value
    assert all(prices[key] >= exact[key] for key in columns)
    value = sum(exact[key] * point[key] for key in keys)
    return Fraction(int(value.p), int(value.q))
