"""Self-hosted CI benchmarking for ONNX and TFLite models and commands, layer by layer."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.api import Benchmark, DaisyError, profile

__version__ = "0.1.0"
__all__ = ["Benchmark", "DaisyError", "__version__", "profile"]


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("runner.api"), name)
