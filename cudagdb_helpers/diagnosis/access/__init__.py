"""Decides which expression, array and index a memory instruction belongs to."""
