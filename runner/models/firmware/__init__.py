"""Turning an ONNX model into C or C++ for a microcontroller."""
