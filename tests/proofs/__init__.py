"""Proves with Z3 that two graphs give the same, at small shapes and for all values."""
