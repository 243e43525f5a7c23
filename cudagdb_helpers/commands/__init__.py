"""The plugin's commands: thin layers over `debugger`."""
