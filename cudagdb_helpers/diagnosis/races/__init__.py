"""Explains races: between two threads in shared memory, and between two streams in a pool's memory."""
