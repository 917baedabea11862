"""Repairs that override what the graph says."""
