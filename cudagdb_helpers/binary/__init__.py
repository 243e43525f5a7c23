"""Reads file formats: ELF, cubins, fat binaries, line tables and mangled names."""
