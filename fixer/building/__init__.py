"""Writes new nodes in any opset, for rules and lowerings."""
