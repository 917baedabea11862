"""onnxruntime, tract and the reference evaluator, each in a child process."""
