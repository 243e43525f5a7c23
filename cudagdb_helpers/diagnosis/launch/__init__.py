"""Decides which recorded launch a fault is in, and describes that launch's arguments."""
