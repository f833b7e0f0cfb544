"""The audit of a dimod sample set, against dimod's own enumeration."""

import pytest

import polytope
from messagepassing import InputError, from_dimod

dimod = pytest.importorskip("dimod")


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_each_sample_gets_its_distance_from_the_optimum(vartype):
    bqm = dimod.BQM({"z": 1, 1: -2, 0: 0.5}, {("z", 1): 3, (1, 0): -1, ("z", 0): 2}, 4, vartype)
    every = dimod.ExactSolver().sample(bqm)
    least = every.first.energy
    audit = polytope.audit(bqm, every)
    assert (audit.verdict, audit.objective.exact) == ("confirmed", least)
    assert [gap.error_at_least for gap in audit.samples] == list(every.record.energy - least)
    assert [gap.error_at_most for gap in audit.samples] == list(every.record.energy - least)
    assert polytope.check(from_dimod(bqm), audit.certificate).status == "solved"

    worse = every.filter(lambda sample: sample.energy > least)
    audit = polytope.audit(from_dimod(bqm), worse)
    assert (audit.verdict, audit.error_at_least) == ("refuted", worse.first.energy - least)
    assert f"0 of {len(worse)} reads\n" in str(audit)
    lenient = polytope.audit(bqm, worse, tolerance=100)
    assert f"{len(worse)} of {len(worse)} reads, to within the tolerance" in str(lenient)


def test_samples_must_fit_the_model(tmp_path):
    path = tmp_path / "model.qubo"
    path.write_text("p qubo 0 2 1 1\n0 0 -1\n0 1 2\n")

    def audit(sample, vartype="BINARY", **options):
        return polytope.audit(path, dimod.SampleSet.from_samples(sample, vartype, 0), **options)

    assert audit({1: 0, 0: 1}).verdict == "confirmed"
    assert audit({1: 0, 0: 1}, evidence={0: 0}).verdict == "refuted"
    for sample, cause in [({0: 1}, "no state to variable 1"), ({0: 1, 1: 1, "x": 1}, "the model lacks")]:
        with pytest.raises(InputError, match=cause):
            audit(sample)
    with pytest.raises(InputError, match="the value -1"):
        audit({0: -1, 1: 1}, "SPIN")
    with pytest.raises(InputError, match="task map"):
        audit({0: 1, 1: 1}, task="pr")
