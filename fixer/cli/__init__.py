"""The `fix` command."""
