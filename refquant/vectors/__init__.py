"""Golden vectors: directed stimulus, golden sets on disk, and the comparison of results with them."""

from .api import exact_dot, golden_vectors

__all__ = ["exact_dot", "golden_vectors"]
