from .concavity import (
    free_energy as free_energy,
    hybrid_regions as hybrid_regions,
    is_acyclic as is_acyclic,
    split_entropy as split_entropy,
)
from .entropies import (
    free_energy_program as free_energy_program,
    maximise_free_energy as maximise_free_energy,
    maximum_entropy_program as maximum_entropy_program,
)
from .families import ExponentialFamily as ExponentialFamily
from .program import Consistency as Consistency, Program as Program
from .relaxations import (
    cycle_program as cycle_program,
    local_program as local_program,
    marginal_program as marginal_program,
    reweighted_program as reweighted_program,
    sherali_adams_program as sherali_adams_program,
)
from .semidefinite import log_det_program as log_det_program, sdp_program as sdp_program
from .solutions import ProgramSolution as ProgramSolution, Termination as Termination
