"""Tensors and checkpoints on disk."""

from .lazy import LazyTensor
from .reader import Tensors, open_tensors

__all__ = ["LazyTensor", "Tensors", "open_tensors"]
