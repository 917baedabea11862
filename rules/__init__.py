"""The rules that ship with onnx-fixer: a folder for each family, a file for each rule."""
