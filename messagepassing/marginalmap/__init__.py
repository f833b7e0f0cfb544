"""Heuristics for marginal MAP: maximise over `settings.maximised`, having summed over the other variables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
