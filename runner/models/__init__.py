"""Model analysis and preparation. Modules that import onnx run only in the analysis process."""
