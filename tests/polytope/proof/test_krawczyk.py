"""The rules for fixed points, against the fixed point itself in Arb, on real and on damaged certificates."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings, strategies as st

from messagepassing import Budget, FactorGraph, Model, generators, infer
from polytope import Rejected, certify_fixed_point, check
from polytope.proof.certificate import Line
from polytope.proof.rounding import Balls
from polytope.proof.rules.given_beliefs import FreeEnergy
from polytope.proof.rules.krawczyk import drift
from polytope.proof.rules.likelihoods import Likelihood
from polytope.proof.rules.message_equations import MessageEquations, Support
from polytope.proof.sparse_balls import log_sums_and_shares, reciprocals, times
from polytope.proof.verdict import pose
from tests import reference
from tests.memory import traced
from tests.polytope.crosschecks.test_fixed_points import ferromagnet
from tests.proving import rechecked

IMPLIES = np.array([[0.3, 0.1], [-np.inf, 0.0]])
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
IMPLICATIONS = Model.from_tables([2] * 5, [(RING, IMPLIES), ([(0, 4), (2, 4)], np.eye(2))], log=True)


@pytest.fixture(autouse=True, scope="module")
def precision():
    before, ctx.prec = ctx.prec, 200
    yield
    ctx.prec = before


def arguments_of(certificate):
    return next(line.arguments for line in certificate.steps if line.rule == "krawczyk")


def equations_of(model, certificate):
    arguments = arguments_of(certificate)
    support = Support(pose(model, certificate.question, Budget()).term(FreeEnergy))
    return MessageEquations(support, np.array(arguments["zeros"], int), np.array(arguments["pivots"], int))


class Exact:
    """A term's equations in weights, entry by entry. The model must hold logs, on distinct scopes."""

    def __init__(self, model, term):
        self.term, self.counts = term, model.cardinalities
        self.scopes = [scope.tolist() for scope in np.split(term.variables, np.cumsum(term.arities)[:-1])]
        self.arcs = list(zip(term.parents.tolist(), term.children.tolist(), strict=True))
        self.keys = [(arc, x) for arc, (_, child) in enumerate(self.arcs) for x in self.entries(child)]
        self.weights = {(r, x): arb(1) for r in range(len(self.scopes)) for x in self.entries(r)}
        graph = FactorGraph.of(model)[0]
        for factor, home in enumerate(term.homes.tolist()):
            for x in self.entries(home):
                log = graph.layout.table(graph.theta, factor)[self.cut(home, x, graph.layout.scope(factor))]
                self.weights[home, x] *= arb(0) if log == -np.inf else arb(float(log)).exp()

    def entries(self, region):
        return list(itertools.product(*map(range, self.counts[self.scopes[region]])))

    def cut(self, region, x, scope):
        return tuple(x[self.scopes[region].index(variable)] for variable in scope)

    def outer(self, region, messages):
        tables = {}
        for x in self.entries(region):
            weight = self.weights[region, x]
            tables[x] = weight ** (1 / arb(self.term.counting[region])) if weight > 0 else weight
            for arc, (parent, child) in enumerate(self.arcs):
                if parent == region:
                    tables[x] *= messages[arc, self.cut(region, x, self.scopes[child])]
        total = sum(tables.values())
        return {x: weight / total for x, weight in tables.items()}

    def marginal(self, region, table, scope):
        sums = {}
        for x, belief in table.items():
            sums[self.cut(region, x, scope)] = sums.get(self.cut(region, x, scope), 0) + belief
        return sums

    def conditions(self, messages, places):
        """Consistency and stationarity, in logs, at those (arc, entry) that have a belief."""
        tables = {parent: self.outer(parent, messages) for parent in set(self.term.parents.tolist())}
        sums = [self.marginal(parent, tables[parent], self.scopes[child]) for parent, child in self.arcs]
        errors, slopes = [], {}
        for arc, x in places:
            child = self.arcs[arc][1]
            star = [other for other, (_, below) in enumerate(self.arcs) if below == child]
            errors.append((sums[arc][x] / sums[star[0]][x]).log())
            if arc == star[0]:
                slope = self.weights[child, x].log() - self.term.counting[child].item() * sums[arc][x].log()
                slope -= sum(self.term.counting[self.arcs[a][0]].item() * messages[a, x].log() for a in star)
                errors.append(slope - slopes.setdefault(child, slope))
        return errors

    def solved(self, start):
        """The messages that the chord method reaches from these weights, to 40 digits."""
        messages = dict(zip(self.keys, map(arb, start.tolist()), strict=True))
        dead = {(self.arcs[arc][1], x) for (arc, x), weight in messages.items() if not weight > 0}
        places = [(arc, x) for arc, x in self.keys if (self.arcs[arc][1], x) not in dead]
        errors, step = self.conditions(messages, places), arb(2) ** -60
        moved = (self.conditions(messages | {key: messages[key] * (1 + step)}, places) for key in places)
        slopes = [
            [float((new - old) / step) for new, old in zip(each, errors, strict=True)] for each in moved
        ]
        inverse = np.linalg.pinv(np.reshape(slopes, (len(places), len(errors))).T, 1e-11)
        for _ in range(60):
            if all(abs(error) < 1e-40 for error in errors):
                return messages
            for key, change in zip(places, inverse @ np.array(errors, float), strict=True):
                messages[key] = (messages[key] * arb(-change).exp()).mid()
            errors = self.conditions(messages, places)
        raise AssertionError("there is no fixed point near the centre")

    def distance(self, messages):
        term, beliefs = self.term, []
        parents = {child: parent for parent, child in self.arcs}
        singles = [(int(term.homes[v]), [v]) for v in range(len(self.counts))]
        for region, scope in [*singles, *((r, self.scopes[r]) for r in term.tables.tolist())]:
            top = parents.get(region, region)
            sums = self.marginal(top, self.outer(top, messages), scope)
            beliefs += [sums[x] for x in sorted(sums)]
        stated = np.append(term.marginals, term.beliefs).tolist()
        return max(abs(exact - belief).upper() for exact, belief in zip(beliefs, stated, strict=True))


def true_distance(model, certificate):
    equations, arguments = equations_of(model, certificate), arguments_of(certificate)
    start = np.zeros(len(equations.numbers))
    start[equations.pivot_messages] = 1
    start[equations.unknowns] = np.exp(arguments["centre"])
    exact = Exact(model, certificate.question.terms[0])
    return exact.distance(exact.solved(start))


def with_zeros(model, share, seed):
    is_zero = np.random.default_rng(seed).random(len(model.entries)) < share
    is_zero[: model.layout.state_count] = is_zero[model.layout.table_offsets[:-1]] = False
    return Model(model.layout, np.where(is_zero, -np.inf, model.entries), True)


def case(kind, seed):
    """A model, a converged run and its regions. Between them the kinds use every argument of `krawczyk`."""
    energy = {"coupling": [0.3, 1.0, 2.0][seed % 3], "seed": seed}
    model, method, options = {
        "grid": (generators.grid(2, 3, **energy), "bp", {}),
        "magnet": (ferromagnet(0.4 + seed % 5 / 10), "bp", {}),
        "zeros": (with_zeros(generators.complete(4, states=2 + seed % 2, **energy), 0.2, seed), "bp", {}),
        "implications": (IMPLICATIONS, "bp", {}),
        "trw": (generators.complete(3, states=3, tables="random", **energy), "trw", {}),
        "gbp": (
            generators.complete(4, coupling=0.3 + seed % 3 / 4, seed=seed),
            "gbp",
            {"regions": "loops:3"},
        ),
    }[kind]
    return model, infer(model, method, **options)


KINDS = ["grid", "magnet", "zeros", "implications", "trw", "gbp"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_radius_is_never_below_the_true_distance(kind):
    proved, seeds = 0, reference.cases(2, 40)
    for seed in seeds:
        model, result = case(kind, seed)
        if not result.converged:
            continue
        rng, regions = np.random.default_rng(seed), getattr(result.beliefs, "regions", None)
        size = 10.0 ** rng.integers(-13, -1)
        moved = [table + size * rng.uniform(-1, 1, len(table)) for table in result.marginals]
        for beliefs in (result, moved):
            point = certify_fixed_point(model, beliefs, regions=None if beliefs is result else regions)
            if point.radius is not None:
                proved += 1
                distance = true_distance(model, point.certificate)
                assert distance <= point.radius <= distance + 1e-7
                assert rechecked(model, point.certificate).radius == point.radius
    assert proved >= 1.6 * len(seeds)


@pytest.fixture(scope="module")
def certificates():
    cases = [case(kind, 0) for kind in KINDS]
    return [(model, certify_fixed_point(model, result).certificate) for model, result in cases]


def test_the_cases_use_every_rule_and_argument(certificates):
    lines = [line for _, certificate in certificates for line in certificate.steps]
    assert {line.rule for line in lines} == {"krawczyk", "bp_contracts", "strictly_concave", "meet"}
    used = {name for line in lines for name, value in line.arguments.items() if len(value)}
    assert used == {*arguments_of(certificates[0][1]), "weights"}


def damaged(value, rng):
    if isinstance(value, bool | str):
        return not value if isinstance(value, bool) else str(rng.choice(["Bethe", "region", "other"]))
    value = np.array(value)
    if not len(value) or rng.random() < 0.1:
        return np.append(value, rng.integers(3)).astype(value.dtype) if rng.random() < 0.7 else value[:-1]
    places = slice(None) if rng.random() < 0.3 else rng.integers(len(value))
    if value.dtype.kind == "i":
        value[places] += rng.choice([-1, 1, 2, 2**40])
    elif rng.random() < 0.7:
        value[places] += rng.normal() * 10.0 ** rng.integers(-10, 1)
    else:
        value[places] *= rng.choice([0, -1, 1e-30, 0.5, 3, 1e30])
    return value


@settings(max_examples=len(reference.cases(120, 4000)), deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_a_damaged_certificate_is_rejected_or_still_true(certificates, seed):
    rng = np.random.default_rng(seed)
    model, certificate = certificates[rng.integers(len(certificates))]
    [term], steps = certificate.question.terms, list(certificate.steps)
    if rng.random() < 0.4:
        name = rng.choice(list(vars(term)))
        term = replace(term, **{name: damaged(getattr(term, name), rng)})
    else:
        number = rng.integers(len(steps) - 1)
        arguments = steps[number].arguments
        name = rng.choice([*arguments, *["centre"] * 4 * ("centre" in arguments)])
        steps[number] = steps[number]._replace(arguments=arguments | {name: damaged(arguments[name], rng)})
    question = replace(certificate.question, terms=(term,))
    certificate = replace(certificate, question=question, steps=tuple(steps), claims={})
    try:
        verdict = check(model, certificate)
    except Rejected:
        return
    assert true_distance(model, certificate) <= verdict.radius


@pytest.mark.parametrize("rule", ["bp_contracts", "strictly_concave"])
def test_no_weights_prove_uniqueness_where_there_are_three_fixed_points(rule):
    model, rng = ferromagnet(math.atanh(1 / 3) + 1e-9), np.random.default_rng(0)
    certificate = certify_fixed_point(model, [[0.5, 0.5]] * 9).certificate
    weak = certify_fixed_point(ferromagnet(0.3), [[0.5, 0.5]] * 9).certificate
    assert certificate is None or not check(model, certificate).unique
    for scale, spread in itertools.product([1e-100, 0.5, 0.75, 1e100], [0, 1e-9, 1]):
        step = Line(rule, (0,), {"weights": scale * np.exp(spread * rng.random(36))})
        with pytest.raises(Rejected, match="step 1"):
            check(model, replace(weak, model=model.digest, steps=(step,), claims={}))


def test_models_proved_unique_have_one_fixed_point_from_every_start():
    proved = 0
    for seed in reference.cases(12, 300):
        model = with_zeros(generators.grid(3, coupling=0.7, seed=seed), 0.05, seed)
        result, rng = infer(model, "bp"), np.random.default_rng(seed)
        if result.converged and certify_fixed_point(model, result).unique:
            proved += 1
            for start in 20 * rng.normal(size=(3, len(result.beliefs.messages))):
                other = infer(model, "bp", messages=start)
                assert other.beliefs.marginals == pytest.approx(result.beliefs.marginals, abs=1e-6)
    assert proved


def test_zeros_that_do_not_sustain_themselves_are_rejected(certificates):
    model, certificate = certificates[0]
    first = certificate.steps[0]
    step = first._replace(arguments=first.arguments | {"zeros": np.arange(0, 28, 2)})
    with pytest.raises(Rejected, match="do not sustain themselves"):
        check(model, replace(certificate, steps=(step,)))


def test_a_smaller_radius_cannot_be_claimed(certificates):
    model, certificate = certificates[0]
    with pytest.raises(Rejected, match="claims radius"):
        check(model, replace(certificate, claims={"radius": (0.0, 1e-20)}))


def test_the_jacobian_stays_within_its_drift(certificates):
    rng = np.random.default_rng(0)
    for model, certificate in certificates:
        equations, centre = equations_of(model, certificate), arguments_of(certificate)["centre"]
        widths = rng.uniform(0.01, 0.1, len(centre))
        slopes = equations.mixing.product(equations.sums(centre)[1], Budget())
        points = centre, centre + widths * rng.choice([-1, 1], len(centre))
        before, after = (equations.residuals(x, equations.sums(x)[0]).middle + x for x in points)
        linear = slopes.applied(Balls.exact(points[1] - centre)).middle
        assert np.all(np.abs(after - before - linear) <= drift(equations, widths) / 2 + 1e-12)


def test_balls_hold_their_products_reciprocals_and_shares():
    rng = np.random.default_rng(0)
    middle = rng.normal(size=60) * 10.0 ** rng.integers(-3, 4, 60)
    balls = Balls(middle, np.abs(middle) * rng.choice([0, 1e-15, 0.4], 60))
    ends = [
        arb(m) + side * arb(r)
        for m, r, side in zip(*balls, rng.choice([-1.0, 1.0], 60).tolist(), strict=True)
    ]
    totals = [sum(end.exp() for end in ends[first : first + 3]) for first in range(0, 60, 3)]
    sums, shares = log_sums_and_shares(balls, np.full(20, 3))
    for found, exact in [
        (
            times(balls, balls.at(slice(None, None, -1))),
            [a * b for a, b in zip(ends, ends[::-1], strict=True)],
        ),
        (reciprocals(balls), [1 / end for end in ends]),
        (sums, [total.log() for total in totals]),
        (shares, [end.exp() / totals[k // 3] for k, end in enumerate(ends)]),
    ]:
        assert all(abs(value - arb(m)) <= arb(r) for value, m, r in zip(exact, *found, strict=True))


def test_a_fixed_point_with_further_zeros_is_not_called_isolated(certificates):
    model = Model.from_tables([2] * 4, [(RING, np.eye(2))])  # (1 − p, p) is a fixed point for every p
    point = certify_fixed_point(model, [[1, 0]] * 4)
    verdict = check(model, point.certificate)
    assert verdict.radius < 1e-9
    assert (point.isolation, verdict.isolated) == (None, False)
    assert "isolated" not in str(verdict)
    assert check(*certificates[0]).isolated


def test_the_verdict_tells_apart_free_energies_that_differ_only_in_their_arcs():
    model = ferromagnet(0.3)
    certificate = certify_fixed_point(model, [[0.5, 0.5]] * 9).certificate
    [term] = certificate.question.terms
    loose = replace(term, free_energy="region", counting=np.ones(27), parents=[], children=[])
    step = Line("strictly_concave", (0,), {"weights": []})
    question = replace(certificate.question, terms=(loose,))
    verdict = check(model, replace(certificate, question=question, steps=(step,), claims={}))
    assert "27 regions and 0 arcs" in str(verdict)
    assert check(model, certificate).arcs.tolist() == np.column_stack([term.parents, term.children]).tolist()


def test_a_likelihood_cannot_be_posed_after_the_free_energy(certificates):
    model, certificate = certificates[0]
    terms = (*certificate.question.terms, Likelihood.of({0: np.array([1.0, 9.0])}))
    with pytest.raises(Rejected, match="last term"):
        check(model, replace(certificate, question=replace(certificate.question, terms=terms)))


def test_a_star_is_checked_within_the_memory_limit_or_rejected():
    model = Model.from_tables([2] * 201, [([(0, leaf) for leaf in range(1, 201)], 1 + np.eye(2))])
    certificate = certify_fixed_point(model, [[0.5, 0.5]] * 201).certificate
    with traced() as allocated:
        check(model, certificate)
    with pytest.raises(Rejected, match="over the limit"):
        check(model, certificate, memory=int(0.8 * allocated.peak))
