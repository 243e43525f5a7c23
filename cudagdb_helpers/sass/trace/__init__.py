"""Works out how one thread came to an instruction, by interpreting the kernel from its first instruction.

A stopped thread keeps only its latest values, and the code alone doesn't say which way it went or how often it looped.
So its path is followed again, with the launch's parameters and the memory as it is now. That memory may have changed,
and other threads' values are unknown, so a trace counts only if it arrives at the address that was measured.

path.py follows the branches, and evaluation.py computes a value when one is needed, with the instructions of
operations.py. registers.py answers the diagnosis's questions, and overflow.py looks for arithmetic that wrapped.
"""
