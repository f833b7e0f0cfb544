"""Explicit convex programs over a model's polytopes. Nothing imports cvxpy until it is used.

A new program is `Program.over(regions)`, with `plus` for its terms and `subject_to` for its constraints.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "concavity": ["EntropySplit", "free_energy", "hybrid_regions", "is_acyclic", "split_entropy"],
        "entropies": ["free_energy_program", "maximise_free_energy", "maximum_entropy_program"],
        "families": ["ExponentialFamily"],
        "program": ["Consistency", "Program"],
        "relaxations": ["cycle_program", "local_program", "marginal_program", "reweighted_program"],
        "solutions": ["ProgramSolution", "Termination"],
    },
)
