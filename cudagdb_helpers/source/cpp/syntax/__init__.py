"""Turns C++ text into tokens, expressions, statements and declarations."""
