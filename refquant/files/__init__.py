"""Tensors and checkpoints on disk."""

from .lazy import LazyTensor
from .reader import Tensors, open_tensors
from .stored import load, save

__all__ = ["LazyTensor", "Tensors", "load", "open_tensors", "save"]
