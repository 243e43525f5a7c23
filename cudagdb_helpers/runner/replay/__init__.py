"""Stops on the fault in a replay, and implements `cudafault replay` and `cudafault capture`."""
