"""The way of a model, from its file to OUT."""
