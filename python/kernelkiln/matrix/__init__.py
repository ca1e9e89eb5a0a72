"""Reads and checks matrix.yaml."""

from kernelkiln.matrix.loading import load, require_files
from kernelkiln.matrix.model import Benchmark, Gpu, Image, Matrix, Suite, Target

__all__ = ["Benchmark", "Gpu", "Image", "Matrix", "Suite", "Target", "load", "require_files"]
