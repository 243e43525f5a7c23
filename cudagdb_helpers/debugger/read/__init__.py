"""Reads stopped warps and host threads into the snapshots that the diagnosis takes."""
