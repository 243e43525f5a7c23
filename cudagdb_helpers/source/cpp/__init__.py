"""Reads CUDA C++ without a compiler. Its scope is frozen: what it can't read is unknown."""
