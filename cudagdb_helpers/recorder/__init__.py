"""Holds the C library that records a program from inside it, and reads the journals that it writes."""
