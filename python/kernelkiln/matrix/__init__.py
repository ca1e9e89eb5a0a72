"""Reads and checks matrix.yaml."""

from kernelkiln.matrix.loading import load, require_files
from kernelkiln.matrix.model import Gpu, Image, Matrix, Suite, Target

__all__ = ["Gpu", "Image", "Matrix", "Suite", "Target", "load", "require_files"]
