"""Certified inference for discrete graphical models. Each command is a function of the same name."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["programs"],
    submod_attrs={
        "auditing": ["audit"],
        "batching.dispatch": ["batch"],
        "crosschecks.pairs": ["crosscheck"],
        "crosschecks.fixed_points": ["certify_fixed_point"],
        "crosschecks.realisability": ["membership"],
        "proof.certificate": ["Certificate"],
        "proof.checking": ["check"],
        "proof.derivation": ["Rejected"],
        "provers.relaxing": ["relax"],
        "provers.rows": ["solve_rows"],
        "provers.solving": ["solve"],
        "reporting.writing": ["report"],
        "unverified": ["convert", "infer"],
    },
)
