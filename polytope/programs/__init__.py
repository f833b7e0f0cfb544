"""Explicit convex programs over a model's polytopes. Nothing imports cvxpy until it is used."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Consistency": "consistency",
        "EntropySplit": "concavity",
        "ExponentialFamily": "families",
        "Program": "program",
        "ProgramSolution": "solutions",
        "Termination": "solutions",
        "cycle_program": "linear",
        "free_energy": "concavity",
        "free_energy_program": "entropies",
        "hybrid_regions": "entropies",
        "is_acyclic": "concavity",
        "local_program": "linear",
        "marginal_program": "linear",
        "maximise_free_energy": "entropies",
        "maximum_entropy_program": "entropies",
        "reweighted_program": "entropies",
        "split_entropy": "concavity",
    },
)
