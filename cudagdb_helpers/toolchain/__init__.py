"""Finds, fetches and runs the tools that this project builds on."""
