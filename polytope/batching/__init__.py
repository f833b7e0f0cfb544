"""Solve many models, or one under many evidence files, on local processes or a Dask cluster."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"records": ["Entry"], "dispatch": ["Batch", "batch"]}
)
