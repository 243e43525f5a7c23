"""Logs, as text or XML, turned into a Report. Needs no debugger."""
