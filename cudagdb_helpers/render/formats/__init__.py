"""Writes a finished result as text, JSON, SARIF, JUnit or Markdown."""
