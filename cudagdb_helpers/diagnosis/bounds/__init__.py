"""Decides whether an access is wrong, why, and in which lane."""
