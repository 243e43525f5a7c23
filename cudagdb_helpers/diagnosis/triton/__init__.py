"""Triton has no variables, and a thread holds many elements: find the element of the tile that an address is."""
