"""Operands of a type that their operator does not take."""
