"""Tensors and checkpoints on disk."""
