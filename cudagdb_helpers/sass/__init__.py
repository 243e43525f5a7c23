"""Reads GPU machine code, recovers the values in its registers, and patches it. None of this needs a debugger."""
