"""How each tool lays a quantized tensor out in a checkpoint: one table, for reading and for writing."""

from .finding import (
    NO_SCALES,
    OWN_LAYOUT,
    Found,
    find_foreign,
    is_activation_scale,
    own_layout,
    quantized_keys,
    select_data,
)
from .packed import Packed

__all__ = [
    "NO_SCALES",
    "OWN_LAYOUT",
    "Found",
    "Packed",
    "find_foreign",
    "is_activation_scale",
    "own_layout",
    "quantized_keys",
    "select_data",
]
