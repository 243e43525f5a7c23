"""Implements `cudafault doctor`."""
