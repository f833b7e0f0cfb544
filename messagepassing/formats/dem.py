"""Stim's detector error models, which the stim package parses."""

from messagepassing.codes.construction import from_stim
from messagepassing.errors import InputError
from messagepassing.model import Model


def parse(text: str, _name: str) -> Model:
    try:
        import stim
    except ImportError:
        raise InputError("reading .dem files needs stim: pip install 'polytope-certify[stim]'") from None
    try:
        dem = stim.DetectorErrorModel(text)
    except (IndexError, ValueError) as error:
        raise InputError(f"it is not a detector error model: {' '.join(str(error).split())}") from None
    if not len(dem):
        raise InputError("it is empty")
    return from_stim(dem)
