"""`runtime: aidge` and `emx-onnx-cgen`: a model as firmware for a microcontroller."""
