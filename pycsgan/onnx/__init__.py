"""Decoders as ONNX graphs. It needs the `onnx` extra, and does not need torch."""
