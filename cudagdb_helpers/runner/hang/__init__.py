"""Notices a stalled job and samples it, for `run`, `watch` and `cudafault look`."""
