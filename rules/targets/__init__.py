"""One folder for each runtime: how to call it, how to read its errors, and its own rules."""
