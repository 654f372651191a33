"""Self-hosted CI benchmarking for ONNX models and commands, layer by layer."""

__version__ = "0.1.0"
__all__ = ["__version__"]
