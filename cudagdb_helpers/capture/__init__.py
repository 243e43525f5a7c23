"""Stores a launch that was taken out of its job, and sets it up to run again by itself."""
