"""Solve many models, or one under many evidence files, on local processes or a Dask cluster."""
