"""The files that `solve` writes at its end: the certificate, and a UAI result."""

import math

import numpy as np

from messagepassing.errors import notices
from messagepassing.formats import PathLike, write_result
from messagepassing.formats.files import write_nothing
from polytope.output.wording import rounded
from polytope.proof.questions import Status
from polytope.provers.solution import Solution


def write_files(solution: Solution, certificate: PathLike | None, output: PathLike | None) -> None:
    try:
        if certificate:
            solution.certificate.write(certificate)
    finally:  # one file that cannot be written must not lose the other
        if output:
            _write_answer(output, solution)


def _write_answer(path: PathLike, solution: Solution) -> None:
    """A UAI result file has room for one estimate and no interval, so a notice says how far off it can be."""
    if solution.task == "pr" and solution.status is Status.INFEASIBLE:
        write_result(path, "pr", log_z=-math.inf)
        return
    if solution.task == "pr" and solution.estimate is not None:
        write_result(path, "pr", log_z=solution.estimate)
        error = f"ln Z by up to {rounded(solution.estimate_error, +1, 3)}"
    elif marginals := solution.marginals:
        write_result(path, "mar", marginals=marginals.estimate)
        triples = zip(marginals.lower, marginals.estimate, marginals.upper, strict=True)
        errors = (np.maximum(estimate - low, high - estimate).max() for low, estimate, high in triples)
        error = f"a probability by up to {rounded(float(max(errors, default=0)), +1, 3)}"
    elif solution.assignment is not None:
        write_result(path, solution.task, assignment=solution.assignment)
        error = f"the optimum by up to {rounded(solution.upper - solution.lower, +1, 3)}"
    else:
        found = "exists" if solution.status is Status.INFEASIBLE else "was found"
        write_nothing(path, f"no answer of positive weight {found}")
        return
    if solution.status is Status.BOUNDED:
        notices.warning("%s holds an estimate, which may miss %s", path, error)
