"""Follows a bad index or pointer back to the load, launch or copy that it came from."""
