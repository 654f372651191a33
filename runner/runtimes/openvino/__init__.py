"""`runtime: openvino`: OpenVINO itself on the CPU, for ONNX files."""
