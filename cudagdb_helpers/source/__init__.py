"""The user's source, C++ or Python, as expressions. It is parsed and never run. Needs no debugger."""
