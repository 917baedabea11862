"""Nodes in a form that the declared opset does not have."""
