"""A scalar oracle in exact fractions, written from spec/ alone, with the standard library only.

Every number that goes in or out is a Python int: a code, or the bits of a float. Tensors are flat row-major
lists with a shape beside them. `dtype` is "float32", "bfloat16", "float16" or "float64".

    encode(0x3F880001, "e4m3")                        0x39
    encode(0x3FC0, "e8m0", dtype="bfloat16")          0x80
    decode(0x7E, "e4m3")                              0x43E00000
    q = quantize([0x417FFFFF], "mxfp4")               q.codes == [7], q.scales == [0x80]
    dequantize(q.codes, q.scales, "mxfp4")            [0x41400000]
    general.quantize(words, fields)                   any recipe, given as the fields of its file
    add(u, v), multiply(u, v), divide(u, v), convert(word, "float32", "bfloat16")
    pack([1, 7], 4), unpack(b"\\x71", 4, 2), swizzle([[1], [2]])
"""

from . import general
from .casts import ALL_MODES, MODES, decode, encode
from .formats import FORMATS, P3109, TABLES, Format, Table, get_format
from .ieee import add, convert, divide, multiply, subtract
from .layout import pack, swizzle, unpack
from .recipes import RECIPES, Quantized, dequantize, quantize

__all__ = [
    "ALL_MODES",
    "FORMATS",
    "MODES",
    "P3109",
    "RECIPES",
    "TABLES",
    "Format",
    "Quantized",
    "Table",
    "add",
    "convert",
    "decode",
    "dequantize",
    "divide",
    "encode",
    "general",
    "get_format",
    "multiply",
    "pack",
    "quantize",
    "subtract",
    "swizzle",
    "unpack",
]
