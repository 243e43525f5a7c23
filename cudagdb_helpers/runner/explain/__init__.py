"""Implements `cudafault explain`, which needs only files."""
