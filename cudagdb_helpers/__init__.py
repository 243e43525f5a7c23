"""From a CUDA fault to the guilty thread and index. The Python API is `cudagdb_helpers.api`."""

__version__ = "0.1.0"
