"""Solve many models, or one under many evidence files, on local processes or a Dask cluster."""

from messagepassing.exports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, {"Batch": "running", "Entry": "records", "batch": "running"})
