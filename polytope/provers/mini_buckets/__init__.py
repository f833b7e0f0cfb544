"""Bounds on V(Q) from weighted mini-buckets, search over them, and structured mean field."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
