"""Stim's detector error models, which the stim package parses."""

from messagepassing.codes.construction import from_stim
from messagepassing.errors import InputError
from messagepassing.model import Model

MAX_LOOPS = 1000  # stim's parser recurses, and kills the process if loops are nested much deeper


def parse(text: str, _name: str) -> Model:
    try:
        import stim
    except ImportError:
        raise InputError("reading .dem files needs stim: pip install 'polytope-certify[stim]'") from None
    if text.lower().count("repeat") > MAX_LOOPS:
        raise InputError(f"it has more than {MAX_LOOPS:,} repeat blocks, which is the limit")
    try:
        dem = stim.DetectorErrorModel(text)
    except (IndexError, ValueError) as error:
        raise InputError(f"it is not a detector error model: {' '.join(str(error).split())}") from None
    if not len(dem):
        raise InputError("it is empty")
    return from_stim(dem)
