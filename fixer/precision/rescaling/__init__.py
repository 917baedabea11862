"""Keeps the values of a float32 model in the range of a device that computes in float16."""
