"""Valid models that tract does not load, or computes wrongly."""
