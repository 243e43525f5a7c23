"""Wraps cuda-gdb's Python API, so that a failure costs one value and no value comes from the wrong lane."""
