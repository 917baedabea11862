"""Finds the rules and applies them until the model is settled."""
