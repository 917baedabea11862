"""Operands with too many axes or too few."""
