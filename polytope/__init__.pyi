from . import programs as programs
from .auditing import Audit as Audit, audit as audit
from .batching.dispatch import Batch as Batch, batch as batch
from .crosschecks.fixed_points import certify_fixed_point as certify_fixed_point
from .crosschecks.pairs import Check as Check, Crosscheck as Crosscheck, crosscheck as crosscheck
from .crosschecks.realisability import membership as membership
from .proof.certificate import Certificate as Certificate
from .proof.checking import check as check
from .proof.derivation import Rejected as Rejected
from .proof.questions import Verdict as Verdict
from .provers.gaps import Gap as Gap, relaxation_gap as relaxation_gap
from .provers.prepared import Prepared as Prepared, prepare as prepare
from .provers.relaxing import Relaxation as Relaxation, relax as relax
from .provers.row_solutions import RowSolutions as RowSolutions
from .provers.rows import solve_rows as solve_rows
from .provers.searches import precompile as precompile
from .provers.solving import Solution as Solution, solve as solve
from .reporting.sweeping import Sweep as Sweep, sweep as sweep
from .reporting.writing import Report as Report, report as report
from .unverified import convert as convert, infer as infer, sample as sample
