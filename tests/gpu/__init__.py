"""Holds the tests that need a GPU. It is a package so that their modules may share names with the others."""
