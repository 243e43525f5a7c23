"""Results as text, JSON, SARIF, JUnit and Markdown. Needs no debugger."""
