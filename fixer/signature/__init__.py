"""Pins and frees the dimensions of the inputs."""
