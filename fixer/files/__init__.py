"""Reading and writing models, with large weights left on disk."""
