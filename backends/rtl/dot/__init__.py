"""A dot product as combinational SystemVerilog (§6.3 to §6.5 and chapter 7).

The arithmetic is in the functions of one SystemVerilog package, which package.py puts together from the .sv
files here and from operands.py. modules.py has a small module for each stage, and wiring.py connects them.
Yosys reads a module once however often it is used, whereas its time grows with the square of a function's
length. sizes.py says how wide the numbers must be. Only numbers and fixed names are written.
"""

from .wiring import dot_model

__all__ = ["dot_model"]
