"""Checks a result statically and by running it."""
