"""Everything that drives cuda-gdb from inside: reach a thread, read and step a warp, recover."""
