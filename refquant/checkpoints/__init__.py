"""Whole checkpoints, a chunk at a time: quantizing them, and auditing what other tools wrote."""
