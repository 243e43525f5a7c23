"""Words findings, and writes results as text, JSON, SARIF, JUnit and Markdown. It needs no debugger."""
