- id: onnx-fixer
  name: onnx-fixer
  description: Fails where an ONNX model needs a repair.
  entry: fix --check
  language: python
  additional_dependencies: [onnxruntime]
  files: \.onnx$
