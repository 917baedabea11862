"""Gives the inputs the shapes that the user asks for."""
