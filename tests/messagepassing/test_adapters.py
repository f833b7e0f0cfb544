"""Each conversion is held against the other library's own account of every assignment's weight."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from messagepassing import InputError, from_pgmax, from_pgmpy, from_pyagrum, read, write
from messagepassing.formats import as_evidence
from tests import reference

GARDEN = Path(__file__).parents[2] / "examples" / "sprinkler.bif"


def weights_by_name(model):
    joint = np.exp(reference.joint(model))
    for x in np.ndindex(joint.shape):
        yield {model.variable_name(v): model.state_name(v, s) for v, s in enumerate(x)}, joint[x]


def test_pgmpy_bayesian_network_and_its_junction_tree():
    network = pytest.importorskip("pgmpy.readwrite").BIFReader(GARDEN).get_model()
    for model in (from_pgmpy(network), from_pgmpy(network.to_markov_model()), read(GARDEN)):
        for states, weight in weights_by_name(model):
            expected = np.prod(
                [cpd.get_value(**{v: states[v] for v in cpd.variables}) for cpd in network.cpds]
            )
            assert weight == pytest.approx(expected)
    assert reference.value(from_pgmpy(network.to_junction_tree())) == pytest.approx(0)


def test_pgmpy_repeated_factors_count_and_states_are_matched_by_name():
    models = pytest.importorskip("pgmpy.models")
    from pgmpy.factors.discrete import DiscreteFactor

    unary = DiscreteFactor(["a"], [2], [1, 3], {"a": ["x", "y"]})
    pair = DiscreteFactor(["b", "a"], [3, 2], [1, 2, 3, 4, 5, 6], {"a": ["y", "x"], "b": [5, 6, 7]})
    network = models.DiscreteMarkovNetwork([("a", "b")])
    network.add_factors(unary, unary, pair)
    model = from_pgmpy(network)
    assert model.state_names == (("x", "y"), ("5", "6", "7"))
    np.testing.assert_allclose(np.exp(reference.joint(model)), [[2, 4, 6], [9, 27, 45]])

    graph = models.FactorGraph()
    graph.add_edges_from([("a", pair), ("b", pair)])
    graph.add_factors(pair)
    np.testing.assert_allclose(np.exp(reference.joint(from_pgmpy(graph))), [[1, 3, 5], [2, 4, 6]])

    network.add_node("c")
    with pytest.raises(InputError, match="c is in no factor"):
        from_pgmpy(network)
    with pytest.raises(InputError, match="one CPD for each"):
        from_pgmpy(models.DiscreteBayesianNetwork([("a", "b")]))


def test_pyagrum_networks_and_fields():
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    network = gum.fastBN("z->a{u|v|w}->c[4]<-b;a->d")
    network.erase("z")  # ids need not be consecutive
    field = gum.fastMRF("c[4]--a{u|v|w}--b;b--d;a")
    for source, tensors in (
        (network, [network.cpt(node) for node in network.nodes()]),
        (field, [field.factor(scope) for scope in field.factors()]),
    ):
        for states, weight in weights_by_name(from_pyagrum(source)):
            assert weight == pytest.approx(np.prod([t[{v: states[v] for v in t.names}] for t in tensors]))


@pytest.mark.parametrize(
    "kind",
    ["NoisyOR", "NoisyORNet", "NoisyAND", "Logit", "OR", "AND", "MAX", "MIN", "COUNT", "EXISTS", "SUM"],
)
def test_pyagrum_nodes_that_store_no_table(kind):
    gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("p;q")
    is_weighted = kind.startswith(("Noisy", "Logit"))
    getattr(network, f"add{kind}")(gum.RangeVariable("c", "", 0, 1), *[0.1] * is_weighted)
    for parent, weight in (("p", 0.3), ("q", 0.8)):
        if is_weighted:
            network.addWeightedArc(parent, "c", weight)
        else:
            network.addArc(parent, "c")
    joint, cell = np.exp(reference.joint(from_pyagrum(network))), network.completeInstantiation()
    for x in np.ndindex(joint.shape):
        cell.fromdict(dict(zip("pqc", x, strict=True)))
        assert joint[x] == pytest.approx(network.jointProbability(cell))


def test_pgmpy_states_that_are_numbers_or_booleans():
    models = pytest.importorskip("pgmpy.models")
    from pgmpy.factors.discrete import DiscreteFactor

    network = models.DiscreteMarkovNetwork([(1, 0)])
    network.add_factors(DiscreteFactor([1, 0], [2, 2], [1, 2, 3, 4], {1: [True, False], 0: [1.0, 0.0]}))
    model = from_pgmpy(network)
    assert as_evidence(model, {"1": True, "0": 0.0}) == {0: 0, 1: 1}
    for evidence in ({1: True}, {"1": 1}, {"0": 0}):
        with pytest.raises(InputError, match="could be a label or an index"):
            as_evidence(model, evidence)


def test_bif_files_mean_the_same_to_other_readers(tmp_path):
    gum, readwrite = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    whole_table = GARDEN.read_text().replace(
        "(no) 0.95, 0.05;\n  (yes) 0.15, 0.85;", "table 0.95, 0.15, 0.05, 0.85;"
    )
    (tmp_path / "table.bif").write_text(whole_table)
    write(read(GARDEN), tmp_path / "written.bif")
    expected = np.exp(reference.joint(read(GARDEN)))
    for path in map(str, (tmp_path / "table.bif", tmp_path / "written.bif")):
        for model in (
            read(path),
            from_pyagrum(gum.loadBN(path)),
            from_pgmpy(readwrite.BIFReader(path).get_model()),
        ):
            np.testing.assert_allclose(np.exp(reference.joint(model)), expected, atol=1e-7)


def test_pgmax_energies():
    infer = pytest.importorskip("pgmax.infer")
    import jax.numpy as jnp
    from pgmax import factor, fgraph, fgroup, vgroup

    rng = np.random.default_rng(0)
    bits, others = vgroup.NDVarArray(2, (2, 2)), vgroup.NDVarArray(3, (2,))
    graph = fgraph.FactorGraph([bits, others])
    pairs = [[bits[1, 0], others[0]], [bits[0, 0], others[1]]]
    graph.add_factors(fgroup.PairwiseFactorGroup(pairs, rng.normal(size=(2, 2, 3))))
    configs = np.array([[0, 1], [2, 2], [1, 0]])
    graph.add_factors(factor.EnumFactor([others[1], others[0]], np.array([0.5, 1.0, 2.0]), configs))
    updates = {bits: rng.normal(size=(2, 2, 2)), others[1]: rng.normal(size=3)}
    joint = reference.joint(from_pgmax(graph, updates))
    state = graph.bp_state  # PGMax 0.6's BP does not start under recent JAX, so these are `init`'s own steps
    evidence = infer.bp_state.update_evidence(jnp.array(state.evidence.value), updates, state.fg_state)
    arrays = infer.BPArrays(state.log_potentials.value, state.ftov_msgs.value, evidence)
    assert np.isfinite(joint).sum() == 16 * 3
    for x in np.argwhere(np.isfinite(joint))[::5]:
        energy = infer.compute_energy(graph.bp_state, arrays, {bits: x[:4].reshape(2, 2), others: x[4:]})[0]
        assert joint[tuple(x)] == pytest.approx(-float(energy), abs=1e-5)

    named = vgroup.VarDict(2, ("p", "q"))
    model = from_pgmax(
        fgraph.FactorGraph(named), {named: {"q": np.array([0.1, 0.2]), "p": np.array([1.0, 2.0])}}
    )
    np.testing.assert_allclose(reference.joint(model), [[1.1, 1.2], [2.1, 2.2]])


def test_pgmax_updates_that_have_no_one_meaning_are_refused():
    fgraph = pytest.importorskip("pgmax.fgraph")
    from pgmax import vgroup

    bits, named, two = vgroup.NDVarArray(2, (2,)), vgroup.VarDict(2, ("p", "q")), np.ones(2)
    for updates, cause in [
        ({named: {"p": two, "q": two, "r": two}}, "just the names"),
        ({named: {"p": two}}, "just the names"),
        ({named: {"p": np.ones(3), "q": np.ones(1)}}, r"the shape \(2,\), not \(3,\)"),
        ({bits[0]: np.ones(3)}, "the shape"),
        ({bits: two}, "the shape"),
        ({bits: np.ones((2, 2)), bits[1]: two}, "sets variable 1 twice"),
    ]:
        with pytest.raises(InputError, match=cause):
            from_pgmax(fgraph.FactorGraph([bits, named]), updates)


@pytest.mark.parametrize(
    ("kind", "rule"), [("OR", lambda p: int(any(p))), ("AND", lambda p: int(all(p))), ("Pool", sum)]
)
def test_pgmax_logical_factors(kind, rule):
    fgraph = pytest.importorskip("pgmax.fgraph")
    from pgmax import fgroup, vgroup

    bits = vgroup.NDVarArray(2, (4,))
    graph = fgraph.FactorGraph(bits)
    graph.add_factors(getattr(fgroup, f"{kind}FactorGroup")([bits[:]]))
    joint = reference.joint(from_pgmax(graph))
    for x in itertools.product((0, 1), repeat=4):
        assert joint[x] == (0 if rule(x[:3]) == x[3] else -np.inf)


@pytest.mark.parametrize("adapter", [from_pgmpy, from_pyagrum, from_pgmax])
def test_other_objects_are_refused(adapter):
    with pytest.raises(InputError, match="a Model is not a"):
        adapter(read(GARDEN))


@pytest.mark.parametrize(
    "kind", ["NoisyOR", "NoisyORNet", "OR", "AND", "MEDIAN", "AMPLITUDE", "Logit", "NoisyAND"]
)
def test_pyagrum_gates_stay_compact(kind):
    gum = pytest.importorskip("pyagrum")

    def network_of(count):
        network = gum.fastBN(";".join(f"p{k}" for k in range(count)))
        is_weighted = kind.startswith(("Noisy", "Logit"))
        getattr(network, f"add{kind}")(gum.RangeVariable("c", "", 0, 1), *[0.1] * is_weighted)
        for k in reversed(range(count)):
            if is_weighted:
                network.addWeightedArc(f"p{k}", "c", 0.2 + 0.7 * k / count)
            else:
                network.addArc(f"p{k}", "c")
        return network

    network = network_of(5)
    model, cell = from_pyagrum(network), network.completeInstantiation()
    joint = np.exp(reference.joint(model.tabulated()))
    for x in np.ndindex(joint.shape):
        cell.fromdict(dict(zip(model.variable_names, x, strict=True)))
        assert joint[x] == pytest.approx(network.jointProbability(cell))
    if kind in ("NoisyOR", "NoisyORNet", "OR", "AND"):
        assert len(from_pyagrum(network_of(50)).structured) == 1


def test_pgmpy_noisy_ors_stay_compact():
    models = pytest.importorskip("pgmpy.models")
    from pgmpy.factors.discrete import NoisyORCPD, TabularCPD

    network = models.DiscreteBayesianNetwork([(parent, "y") for parent in "abcde"])
    for parent in "abcde":
        states = ["False", "True"] if parent == "b" else ["True", "False"]
        network.add_cpds(TabularCPD(parent, 2, [[0.3], [0.7]], state_names={parent: states}))
    network.add_cpds(gate := NoisyORCPD("y", [0.1, 0.2, 0.3, 0.4, 0.5], list("ebcda")))
    model = from_pgmpy(network)
    del gate.prob_values
    assert len(model.structured) == 1
    assert not from_pgmpy(network).structured
    expected = np.exp(reference.joint(from_pgmpy(network)))
    np.testing.assert_allclose(np.exp(reference.joint(model.tabulated())), expected, atol=1e-15)


@pytest.mark.parametrize(("kind", "rule"), [("OR", any), ("AND", all), ("Pool", sum)])
def test_pgmax_gates_stay_compact(kind, rule):
    fgraph = pytest.importorskip("pgmax.fgraph")
    from pgmax import fgroup, vgroup

    bits = vgroup.NDVarArray(2, (6,))
    graph = fgraph.FactorGraph(bits)
    graph.add_factors(getattr(fgroup, f"{kind}FactorGroup")([bits[:]]))
    model = from_pgmax(graph)
    joint = reference.joint(model.tabulated())
    assert model.structured
    for x in itertools.product((0, 1), repeat=6):
        assert joint[x] == (0 if rule(x[:5]) == x[5] else -np.inf)
