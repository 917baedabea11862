"""Runtimes, each in a child process."""
