"""Writes actors as the ONNX models that Unity loads."""
