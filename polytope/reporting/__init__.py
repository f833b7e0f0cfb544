"""The tightness report: every bound and method on a model, as one self-contained page with its data."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"results": ["Report", "Study"], "writing": ["report"]}
)
