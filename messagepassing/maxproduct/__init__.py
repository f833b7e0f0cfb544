"""MAP by message passing on the dual of the local relaxation, with decoding and local search."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
