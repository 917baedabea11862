"""Computes in another type: for repairs, lowerings, `--without`, float16 overflow and mending alike."""
