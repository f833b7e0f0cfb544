"""Provers for ln Z and marginals: exact where that is in reach, and bounds that tighten where it is not."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
