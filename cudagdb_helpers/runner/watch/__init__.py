"""Implements `cudafault watch`, which runs a job once and keeps the evidence of a fault."""
