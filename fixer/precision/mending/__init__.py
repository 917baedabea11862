"""Mends a quantized or float16 model until it meets its metrics."""
