"""Where codes and scales lie in memory (spec chapter 4): the record, its catalog, and what applies it."""

from .catalog import PACKING, SWIZZLE, LayoutLike, code_layout, get_layout, layouts, scale_layout
from .packing import pack, pack_bits, pack_region, packed_length, unpack, unpack_bits, unpack_region
from .record import Layout
from .swizzling import swizzle, unswizzle

__all__ = [
    "PACKING",
    "SWIZZLE",
    "Layout",
    "LayoutLike",
    "code_layout",
    "get_layout",
    "layouts",
    "pack",
    "pack_bits",
    "pack_region",
    "packed_length",
    "scale_layout",
    "swizzle",
    "unpack",
    "unpack_bits",
    "unpack_region",
    "unswizzle",
]
