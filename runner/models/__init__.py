"""Model analysis and preparation. Modules that import onnx run in the child process of `analyst`."""
