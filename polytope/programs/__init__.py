"""Explicit convex programs over a model's polytopes. Nothing imports cvxpy until it is used.

A new program is `Program.over(regions)`, with `plus` for its terms and `subject_to` for its constraints.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
