"""Implements the plugin's commands, as thin layers over `debugger`."""
