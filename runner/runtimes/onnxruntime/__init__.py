"""`runtime: onnxruntime`."""
