"""Regenerate every study. The benchmarks need peers or a quiet machine, so each is run on its own."""

from reports import free_energies, marginal_map, mixing, scaling, slices, tightness

for study in (tightness, slices, free_energies, marginal_map, mixing, scaling):
    print(study.__name__, flush=True)
    study.main()
