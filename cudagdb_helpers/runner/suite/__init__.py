"""Checks the process that runs a test suite, one test at a time."""
