"""Dimensions that are pinned, freed, or baked in by a trace."""
