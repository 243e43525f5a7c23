"""Drives a cuda-gdb with the plugin in it from outside, over gdb's machine interface (MI)."""
