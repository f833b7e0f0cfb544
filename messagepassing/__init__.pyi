from . import factors as factors, generators as generators
from .adapters import from_pgmax as from_pgmax, from_pgmpy as from_pgmpy, from_pyagrum as from_pyagrum
from .budget import Budget as Budget, OverBudget as OverBudget
from .codes.bp import decode_syndrome as decode_syndrome
from .codes.construction import from_check_matrix as from_check_matrix, from_stim as from_stim
from .errors import InputError as InputError
from .formats import convert as convert, read as read, write as write
from .graph import FactorGraph as FactorGraph
from .images import from_image as from_image
from .inference import Beliefs as Beliefs, Inference as Inference, Settings as Settings, Stop as Stop
from .layout import Layout as Layout
from .methods import infer as infer
from .model import Evidence as Evidence, Factor as Factor, Model as Model, Query as Query
from .quadratic import from_dimod as from_dimod
from .sampling.exact import sample as sample
