"""Parses the user's C++ or Python source into expressions. It never runs the source, and needs no debugger."""
