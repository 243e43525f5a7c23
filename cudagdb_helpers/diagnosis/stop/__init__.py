"""Decides where to set the breakpoint, and whether a hit is the reported fault."""
