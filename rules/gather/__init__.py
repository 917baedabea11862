"""Gather and the axes of size 1 that it drops or keeps."""
