"""The ONNX format: its graph, work, reference outputs and quantization."""
