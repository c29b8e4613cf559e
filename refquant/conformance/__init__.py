"""Run an implementation, compare its bits with the reference, and say what is wrong."""

from .api import assert_conforms

__all__ = ["assert_conforms"]
