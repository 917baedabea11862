"""A result as text, JSON, SARIF, CI annotations, a diff or a web page."""
