"""The tightness report: every bound and method on a model, as one self-contained page with its data."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, {"Report": "results", "Study": "results", "report": "writing"})
