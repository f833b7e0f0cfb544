"""A second checker of MAP certificates in exact fractions, from docs/certificate.md and docs/rules/ alone."""

import base64
import hashlib
import inspect
import json
import struct
from collections import Counter, namedtuple
from copy import copy
from fractions import Fraction
from itertools import accumulate, product
from math import gcd, inf, nextafter
from operator import attrgetter

PACKINGS = {"int8": "b", "int16": "h", "int32": "i", "int64": "q", "float32": "f", "float64": "d"}
HEADER = {"format", "version", "model", "task", "evidence", "query", "lower", "upper", "steps"}
EQUAL = attrgetter("lower", "upper")  # the lift that keeps both ends
Factor = namedtuple("Factor", "scope table")  # a table maps each joint state, in order, to a Fraction or -inf
Bound = namedtuple("Bound", "problem lower upper witness", defaults=(-inf, inf, None))
Split = namedtuple("Split", "problem parts combine")


class Invalid(Exception):
    """The certificate does not prove its claim about this model."""


class NotCovered(Exception):
    """The certificate may be valid, but needs a rule or a task that this checker lacks."""


class Problem:
    def __init__(self, sizes, factors, constant, parent=None, lift=None, inherits=False):
        self.sizes = sizes
        self.factors = factors
        self.constant = constant
        self.ancestors = [parent, *parent.ancestors] if parent else []
        self.lift = lift  # from a bound on this problem to the fields of a bound on its parent
        self.inherits = inherits  # whether `inherit` may pass from the parent down to this problem
        self.part_of = None  # the split and the index, if `part` made this problem

    def child(self, lift, inherits=False):
        factors = [Factor(scope, dict(table)) for scope, table in self.factors]
        return Problem(self.sizes, factors, self.constant, self, lift, inherits)


def require(condition, reason):
    if not condition:
        raise Invalid(reason)


def item(items, index):
    require(0 <= index < len(items), "an index is out of range")
    return items[index]


def pieces(items, lengths):
    require(sum(lengths) == len(items) and min(lengths, default=0) >= 0, "an array has the wrong length")
    return [items[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]


def blank(sizes, scope):
    return Factor(tuple(scope), dict.fromkeys(product(*(range(item(sizes, v)) for v in scope)), 0))


def project(states, scope, onto):
    return tuple(states[scope.index(v)] for v in onto)


def max_onto(factor, onto):
    best = {}
    for states, entry in factor.table.items():
        key = project(states, factor.scope, onto)
        best[key] = max(best.get(key, -inf), entry)
    return best


def normalise(kept, factors, constant, parent=None, lift=None):
    """Only the posed problem, which has no parent, keeps its variables of one state."""
    remaining = [v for v, states in enumerate(kept) if len(states) > 1 or parent is None]
    sizes = [len(kept[v]) for v in remaining]
    merged = {(v,): blank(sizes, [v]) for v in range(len(sizes))}
    merged[()] = Factor((), {(): constant})
    for factor in factors:
        free = sorted(v for v in factor.scope if len(kept[v]) > 1)
        scope = tuple(remaining.index(v) for v in free)
        table = merged.setdefault(scope, blank(sizes, scope)).table
        for states in table:
            state_of = dict(zip(free, states, strict=True))
            table[states] += factor.table[tuple(kept[v][state_of.get(v, 0)] for v in factor.scope)]
    constant = merged.pop(()).table[()]
    ordered = sorted(merged.values(), key=lambda factor: (len(factor.scope), factor.scope))
    return Problem(sizes, ordered, constant, parent, lift)


def lifted(bound, problem):
    while bound.problem is not problem:
        require(bound.problem.ancestors, "a bound is on no descendant of the problem")
        bound = Bound(bound.problem.ancestors[0], *bound.problem.lift(bound))
    return bound


def arcs(problem, parents, children):
    for parent, child in zip(parents, children, strict=True):
        upper, lower = item(problem.factors, parent), item(problem.factors, child)
        require(set(lower.scope) <= set(upper.scope), "a child is not inside its parent")
        yield upper, lower


def shift(problem: Problem, /, *, parents: list[int], children: list[int], messages: list[float]):
    result = problem.child(EQUAL, inherits=True)
    pairs = list(arcs(result, parents, children))
    tables = pieces(messages, [len(child.table) for _, child in pairs])
    for (parent, child), message in zip(pairs, tables, strict=True):
        delta = dict(zip(child.table, message, strict=True))
        for states in child.table:
            child.table[states] += delta[states]
        for states in parent.table:
            parent.table[states] -= delta[project(states, parent.scope, child.scope)]
    return result


def add_factors(problem: Problem, /, *, arities: list[int], variables: list[int]):
    result = problem.child(EQUAL, inherits=True)
    for scope in pieces(variables, arities):
        require(2 <= len(scope) <= 60 and scope == sorted(set(scope)), "a bad arity, or an unsorted scope")
        result.factors.append(blank(problem.sizes, scope))
    return result


def propagate(problem: Problem, /, *, rounds: int, parents: list[int] = None, children: list[int] = None):  # noqa: RUF013
    require(rounds >= 0 and (parents is None) == (children is None), "bad rounds, or half of the arcs")
    result = problem.child(EQUAL, inherits=True)
    if parents is None:
        pairs = [(f, result.factors[v]) for f in result.factors[len(result.sizes) :] for v in f.scope]
    else:
        pairs = list(arcs(result, parents, children))
    for _ in range(rounds):
        up = [(p, x) for p, c in pairs for x in p.table if c.table[project(x, p.scope, c.scope)] == -inf]
        changed = make_zeros(up)
        down = [(c, x) for p, c in pairs for x, best in max_onto(p, c.scope).items() if best == -inf]
        if changed + make_zeros(down) == 0:
            break
    return result


def make_zeros(entries):
    fresh = [(factor, states) for factor, states in entries if factor.table[states] != -inf]
    for factor, states in fresh:
        factor.table[states] = -inf
    return len(fresh)


def add_cycles(
    problem: Problem, /, *, node_variables: list[int], node_sides: list[bool], link_factors: list[int],
    link_ends: list[int], lengths: list[int], links: list[int], odd: list[bool], multipliers: list[float],
):  # fmt: skip
    result = problem.child(lambda bound: (-inf, bound.upper))
    sides = pieces(node_sides, [0 if v == -1 else item(problem.sizes, v) for v in node_variables])
    ends = pieces(link_ends, [2] * len(link_factors))
    cuts = []  # for each link, whether each entry of its factor cuts it
    for number, nodes in zip(link_factors, ends, strict=True):
        scope, table = item(result.factors, number)
        off_ground = [(sides[n], node_variables[n]) for n in nodes if item(node_variables, n) != -1]
        require(all(v in scope for _, v in off_ground), "a link's end is outside its factor")
        cuts.append({x: sum(side[x[scope.index(v)]] for side, v in off_ground) == 1 for x in table})
    for cycle, flags, weight in zip(pieces(links, lengths), pieces(odd, lengths), multipliers, strict=True):
        visits = Counter(node for link in cycle for node in item(ends, link))
        require(all(count % 2 == 0 for count in visits.values()), "a cycle is not closed")
        require(sum(flags) % 2 == 1 and weight >= 0, "an even cycle, or a negative multiplier")
        for link, is_odd in zip(cycle, flags, strict=True):
            for states, is_cut in cuts[link].items():
                result.factors[link_factors[link]].table[states] += weight * (is_cut != is_odd)
    nearest = float(sum(multipliers))
    result.constant -= Fraction(nearest if nearest <= sum(multipliers) else nextafter(nearest, 0))
    return result


def factorwise(problem: Problem, /):
    upper = problem.constant + sum(max(table.values()) for _, table in problem.factors)
    return Bound(problem, upper if len(problem.factors) == len(problem.sizes) else -inf, upper)


def round_down(problem: Problem, bound: Bound, /):
    tables = [{x: 0 if e == -inf else e for x, e in table.items()} for _, table in problem.factors]
    offset = 0 if problem.constant == -inf else problem.constant
    entries = [offset, *(entry for table in tables for entry in table.values())]
    require(all(e.denominator == 1 for e in entries) and sum(map(abs, entries)) < 2**52, "not whole")
    for number, (scope, _) in enumerate(problem.factors):
        first = tables[number][(0,) * len(scope)]
        offset += first
        table = tables[number] = {x: entry - first for x, entry in tables[number].items()}
        for v in scope:  # an own table gives to itself, and so stays as it is
            axis = [table[tuple(s if u == v else 0 for u in scope)] for s in range(problem.sizes[v])]
            tables[v] = {x: entry + axis[x[0]] for x, entry in tables[v].items()}
            tables[number] = {x: entry - axis[x[scope.index(v)]] for x, entry in tables[number].items()}
    spacing = gcd(*(int(entry) for table in tables for entry in table.values())) or 1
    upper = lifted(bound, problem).upper
    if abs(upper) < 2**52:
        upper = max(offset + (upper - offset) // spacing * spacing, -(2**52))
    return Bound(problem, upper=upper)


def refute(problem: Problem, bound: Bound, /):
    tables = [[problem.constant], *(table.values() for _, table in problem.factors)]
    least = sum(min((entry for entry in table if entry != -inf), default=inf) for table in tables)
    require(lifted(bound, problem).upper < least, "the bound is not below the least score")
    return Bound(problem, upper=-inf)


def fix(problem: Problem, /, *, assignment: list[int]):
    states = [range(size) for size in problem.sizes]
    kept = [every if s == -1 else [item(every, s)] for every, s in zip(states, assignment, strict=True)]
    witness = [left[0] for left in kept] if all(len(left) == 1 for left in kept) else None
    return normalise(kept, problem.factors, problem.constant, problem, lambda b: (b.lower, inf, witness))


def compact(problem: Problem, /):
    own_tables = [table for _, table in problem.factors[: len(problem.sizes)]]
    kept = [[s for (s,), entry in table.items() if entry != -inf] or [0] for table in own_tables]
    return normalise(kept, problem.factors, problem.constant, problem, EQUAL)


def eliminate(problem: Problem, /, *, chosen: list[bool]):
    kept = [range(1 if flag else size) for size, flag in zip(problem.sizes, chosen, strict=True)]
    require(all(sum(chosen[v] for v in f.scope) < 2 for f in problem.factors), "neighbours are chosen")
    factors = [f for f in problem.factors if not any(chosen[v] for v in f.scope)]
    for variable in (v for v, flag in enumerate(chosen) if flag):
        bucket = [f for f in problem.factors if variable in f.scope]
        joint = blank(problem.sizes, sorted({v for f in bucket for v in f.scope}))
        for states in joint.table:
            joint.table[states] = sum(f.table[project(states, joint.scope, f.scope)] for f in bucket)
        neighbours = [v for v in joint.scope if v != variable]
        factors.append(Factor(neighbours, max_onto(joint, neighbours)))
    return normalise(kept, factors, problem.constant, problem, EQUAL)


def prune(problem: Problem, /, *, threshold: float):
    result = problem.child(lambda bound: (bound.lower, max(bound.upper, threshold)))
    room = factorwise(problem).upper - threshold
    tables = [table for _, table in problem.factors]
    slacks = [{x: inf if t[x] == -inf else max(t.values()) - t[x] for x in t} for t in tables]
    losses = [dict(slack) for slack in slacks]
    for number in range(len(problem.sizes), len(slacks)):
        for axis, v in enumerate(problem.factors[number].scope):
            for x in slacks[number]:
                losses[number][x] += slacks[v][(x[axis],)]
            for s in range(problem.sizes[v]):
                losses[v][(s,)] += min(slack for x, slack in slacks[number].items() if x[axis] == s)
    for factor, loss in zip(result.factors, losses, strict=True):
        make_zeros((factor, x) for x in loss if loss[x] * (1 - Fraction(1, 2**20)) > room)
    return result


def dominate(problem: Problem, /, *, losers: list[int], winners: list[int]):
    require(not set(losers) & set(winners), "a winner is among the losers")
    flat = [(v, s) for v, size in enumerate(problem.sizes) for s in range(size)]
    costs = []
    result = problem.child(lambda bound: (bound.lower, bound.upper + sum(costs)))
    for loser, winner in zip(losers, winners, strict=True):
        (variable, lost), (other, won) = item(flat, loser), item(flat, winner)
        require(variable == other, "a loser and its winner are states of different variables")
        cost = 0
        for scope, table in (f for f in problem.factors if variable in f.scope):
            axis = scope.index(variable)
            moves = [(x, (*x[:axis], won, *x[axis + 1 :])) for x in table if x[axis] == lost]
            terms = [table[old] - table[new] for old, new in moves if table[old] != -inf]
            require(inf not in terms, "a winner is zero where its loser is not")
            cost += max(terms, default=-inf)
        costs.append(max(0, cost))
        result.factors[variable].table[(lost,)] = -inf
    return result


def branch(problem: Problem, /, *, factor: int, labels: list[int]):
    table = item(problem.factors, factor).table
    require(all(0 <= label < len(table) for label in labels), "a label is out of range")
    parts = [problem.child(lambda b: (b.lower, inf), inherits=True) for _ in range(max(labels) + 1)]
    for index, result in enumerate(parts):
        make_zeros((result.factors[factor], x) for x, k in zip(table, labels, strict=True) if k != index)
    return Split(problem, parts, max)


def components(problem: Problem, /, *, labels: list[int]):
    require(len(labels) == len(problem.sizes) and all(0 <= k < len(labels) for k in labels), "bad labels")
    parts = []
    for index in range(max(labels) + 1):
        members = [v for v, label in enumerate(labels) if label == index]
        inside = [f for f in problem.factors if labels[f.scope[0]] == index]
        require(all(labels[v] == index for f in inside for v in f.scope), "a factor spans two parts")
        factors = [Factor(tuple(members.index(v) for v in scope), table) for scope, table in inside]
        parts.append(Problem([problem.sizes[v] for v in members], factors, 0, problem, lambda bound: ()))
    constant = problem.constant
    return Split(problem, parts, lambda ends: -inf if -inf in [constant, *ends] else constant + sum(ends))


def part(split: Split, /, *, index: int):
    result = copy(item(split.parts, index))
    result.part_of = (split, index)
    return result


def join(*bounds: Bound):
    parts = [next((p for p in [b.problem, *b.problem.ancestors] if p.part_of), None) for b in bounds]
    require(parts and all(parts), "a bound is not inside a part")
    split, _ = parts[0].part_of
    require([p.part_of for p in parts] == [(split, k) for k in range(len(split.parts))], "the wrong parts")
    _, lowers, uppers, _ = zip(*map(lifted, bounds, parts), strict=True)
    return Bound(split.problem, split.combine(lowers), split.combine(uppers))


def inherit(problem: Problem, bound: Bound, /):
    common = problem
    while common not in [bound.problem, *bound.problem.ancestors]:
        require(common.inherits, "a step on the way down may raise the value")
        common = common.ancestors[0]
    return Bound(problem, upper=lifted(bound, common).upper)


def meet(problem: Problem, /, *bounds: Bound):
    bounds = [lifted(bound, problem) for bound in bounds]
    counted = [bound for bound in bounds if bound.witness is not None or not problem.sizes]
    best = max([Bound(problem), *counted], key=attrgetter("lower"))  # the first of the greatest
    return best._replace(upper=min((bound.upper for bound in bounds), default=inf))


RULES = [shift, add_factors, propagate, add_cycles, factorwise, round_down, refute, fix, compact, eliminate]
RULES += [prune, dominate, branch, components, part, join, inherit, meet]


def typed(value, kind):
    """A premise or an argument as its annotation asks. A real becomes the exact value of its double."""
    if kind in (list[int], list[float], list[bool]):
        if type(value) is dict:
            [(packing, text)] = value.items()
            raw = base64.b64decode(typed(text, str), validate=True)
            value = [number for (number,) in struct.iter_unpack("<" + PACKINGS[packing], raw)]
        return [typed(each, kind.__args__[0]) for each in typed(value, list)]
    if kind is float:
        require(type(value) in (int, float) and abs(float(value)) <= 1e150, "not a real")
        return Fraction(float(value))
    if kind is bool and type(value) is int and value in (0, 1):
        return bool(value)
    require(type(value) is kind and (kind is not int or abs(value) <= 2**53), f"not of type {kind.__name__}")
    return value


def apply(step, results):
    require(set(typed(step, dict)) == {"rule", "premises", "arguments"}, "a step has the wrong keys")
    rule = next((rule for rule in RULES if rule.__name__ == typed(step["rule"], str)), None)
    if rule is None:
        raise NotCovered(f"the rule {step['rule']}")
    premises = [item(results, typed(number, int)) for number in typed(step["premises"], list)]
    call = inspect.signature(rule).bind(*premises, **step["arguments"])
    for name, value in call.arguments.items():
        kind = rule.__annotations__[name]
        call.arguments[name] = [typed(b, kind) for b in value] if name == "bounds" else typed(value, kind)
    return rule(*call.args, **call.kwargs)


def digest(cardinalities, scopes, tables, logs=True):
    integers = [int(logs), len(cardinalities), len(scopes), *cardinalities, *map(len, scopes)]
    integers += [v for scope in scopes for v in scope]
    doubles = [entry + 0.0 for table in tables for entry in table]  # adding 0 turns −0 into 0
    return hashlib.sha256(struct.pack(f"<{len(integers)}q{len(doubles)}d", *integers, *doubles)).hexdigest()


def without_repeats(pairs):
    require(len(dict(pairs)) == len(pairs), "a key or an observed variable is repeated")
    return dict(pairs)


def check(cardinalities, scopes, tables, certificate):
    """The proved (lower, upper, assignment). A table is flat logs, with the last variable varying fastest."""
    try:
        file = typed(json.loads(certificate.decode("utf-8-sig"), object_pairs_hook=without_repeats), dict)
        require(set(file) == HEADER and file["format"] == "polytope-certificate", "not a certificate")
        require(typed(file["version"], int) == 1, "not version 1")
        require(file["model"] == digest(cardinalities, scopes, tables), "another model's certificate")
        if file["task"] in ("pr", "mar", "mmap"):
            raise NotCovered(f"the task {file['task']}")
        require(file["task"] == "map" and file["query"] is None, "a bad task or query")
        kept = [range(size) for size in cardinalities]
        pairs = [typed(typed(pair, list), list[int]) for pair in typed(file["evidence"], list)]
        for variable, state in without_repeats(pairs).items():
            kept[variable] = [item(item(kept, variable), state)]
        factors = [blank(cardinalities, scope) for scope in scopes]
        for (_, table), entries in zip(factors, tables, strict=True):
            table.update(zip(list(table), [e if e == -inf else Fraction(e) for e in entries], strict=True))
        results = [normalise(kept, factors, 0)]
        for step in typed(file["steps"], list):
            results.append(apply(step, results))
        problem, lower, upper, witness = typed(results[-1], Bound)
        require(problem is results[0], "the last step is not on the posed problem")
        lower = -inf if witness is None and cardinalities else lower
        for end in (file["lower"], file["upper"]):
            require(end in ("-inf", "inf") or (type(end) in (int, float) and abs(end) < inf), "a bad claim")
        require(float(file["lower"]) <= lower and upper <= float(file["upper"]), "the claim is too strong")
    except (ValueError, TypeError, KeyError, OverflowError, struct.error) as error:  # a malformed file
        raise Invalid(str(error)) from error
    return lower, upper, None if lower == -inf else [kept[v][witness[v]] for v in range(len(kept))]
