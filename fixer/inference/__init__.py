"""Types, shapes and small values, inferred from inputs and weights alone."""
