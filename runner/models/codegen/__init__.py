"""Generating C or C++ code from an ONNX model, for a microcontroller."""
