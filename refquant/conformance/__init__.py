"""Run an implementation, compare its bits with the reference, and say what is wrong."""

from ..diagnosis.identification import identify
from .api import assert_conforms

__all__ = ["assert_conforms", "identify"]
