"""Answers questions about parsed C++: variables, assignments, conditions and types."""
