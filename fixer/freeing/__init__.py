"""Plans how a model that was traced at fixed sizes can work at every size."""
