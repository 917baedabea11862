"""Makes a valid model fit a demand: an opset, a set of operators, or a runtime."""
