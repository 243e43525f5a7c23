"""Finds the thread and the index behind a CUDA fault. The Python API is `cudagdb_helpers.api`."""

__version__ = "0.2.0"
