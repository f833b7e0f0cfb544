"""Region graphs with counting numbers, and the convex combinations of forests that reweight them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
