"""Dimensions as numbers and expressions, and the conditions on them."""
