"""Build and test GPU extensions for PyTorch from one matrix.yaml."""

__version__ = "0.1.0"
