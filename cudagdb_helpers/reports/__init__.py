"""Parses logs, as text or XML, into a Report. It needs no debugger."""
