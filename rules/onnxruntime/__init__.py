"""Valid models that onnxruntime's CPU provider does not load."""
