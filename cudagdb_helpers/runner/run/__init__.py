"""Implements `cudafault run`, which searches for a fault and then gathers evidence about it."""
