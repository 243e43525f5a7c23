"""Holds what several test modules share. No test imports another test module."""
