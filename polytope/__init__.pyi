from . import programs as programs
from .auditing import audit as audit
from .batching.dispatch import batch as batch
from .crosschecks.fixed_points import certify_fixed_point as certify_fixed_point
from .crosschecks.pairs import crosscheck as crosscheck
from .crosschecks.realisability import membership as membership
from .proof.certificate import Certificate as Certificate
from .proof.checking import check as check
from .proof.derivation import Rejected as Rejected
from .provers.relaxing import relax as relax
from .provers.rows import solve_rows as solve_rows
from .provers.solving import solve as solve
from .reporting.writing import report as report
from .unverified import convert as convert, infer as infer
