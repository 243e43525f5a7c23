"""Reads Triton and Numba kernels, and the CUDA C++ strings that CuPy compiles."""
