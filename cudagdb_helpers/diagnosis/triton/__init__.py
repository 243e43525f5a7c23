"""Finds which element of a Triton tile an address is, since Triton has no variables and a thread holds many."""
