"""Carries out the plugin's commands, with one module for each."""
