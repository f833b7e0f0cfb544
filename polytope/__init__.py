"""Certified inference for discrete graphical models. Each command is a function of the same name."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "Certificate": "proof.certificate",
        "Rejected": "proof.derivation",
        "audit": "auditing",
        "batch": "batching",
        "certify_fixed_point": "crosschecks.fixed_points",
        "check": "proof.checking",
        "convert": "unverified",
        "crosscheck": "crosschecks",
        "infer": "unverified",
        "membership": "crosschecks.realisability",
        "programs": "programs",
        "relax": "provers.relaxing",
        "report": "reporting",
        "solve": "provers.solving",
        "solve_rows": "provers.rows",
    },
)


def __dir__() -> list[str]:
    return [*__all__, "programs"]
