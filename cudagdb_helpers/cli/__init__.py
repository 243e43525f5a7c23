"""Implements the `cudafault` command and its guide, as thin layers over `runner`."""
