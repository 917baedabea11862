"""Compares a converted model with its source, and mends float16 overflow."""
