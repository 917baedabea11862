"""Lowerings, by family of operator, each beside the steps between that operator's versions."""
