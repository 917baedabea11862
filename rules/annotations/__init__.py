"""Declared types and shapes."""
