"""Finding a format: among the built-in ones by name, or in a user's TOML file."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..errors import (
    InvalidTypeError,
    InvalidValueError,
    show,
    unknown_name,
)
from ..records import naming, read_toml
from .record import Format

MAX_FILE_BYTES = 2**16

_NF4 = (
    "BF800000 BF3239B1 BF066B30 BECA32A0 BE91A24D BE3D353F BDBA7871 00000000 "
    "3DA2FAFF 3E24CAE3 3E7C04DD 3EAD033A 3EE1A4B8 3F1007AB 3F3913B3 3F800000"
)

# A stored file gives these by name. It spells out any other, so that every release that can read it does.
NAMED_IN_FILES = {
    fmt.name: fmt
    for fmt in (
        Format("e2m1", exponent_bits=2, mantissa_bits=1, bias=1),
        Format("e2m3", exponent_bits=2, mantissa_bits=3, bias=1),
        Format("e3m2", exponent_bits=3, mantissa_bits=2, bias=3),
        Format("e4m3", exponent_bits=4, mantissa_bits=3, bias=7, specials="fn"),
        Format("e5m2", exponent_bits=5, mantissa_bits=2, bias=15, specials="ieee"),
        Format("e4m3fnuz", exponent_bits=4, mantissa_bits=3, bias=8, specials="fnuz"),
        Format("e5m2fnuz", exponent_bits=5, mantissa_bits=2, bias=16, specials="fnuz"),
        Format(
            "e8m0", exponent_bits=8, mantissa_bits=0, bias=127, specials="fn", signed=False, has_zero=False
        ),
        Format("int4", exponent_bits=0, mantissa_bits=3, bias=0),
        Format("int8", exponent_bits=0, mantissa_bits=7, bias=0),
        Format("int8_q6", exponent_bits=0, mantissa_bits=7, bias=6, symmetric=True),
    )
}
FORMATS = NAMED_IN_FILES | {
    fmt.name: fmt
    for fmt in (
        Format("int2", exponent_bits=0, mantissa_bits=1, bias=0),
        *(Format(f"uint{n}", exponent_bits=0, mantissa_bits=n, bias=0, signed=False) for n in (2, 4, 8)),
        Format.from_table("nf4", np.frombuffer(bytes.fromhex(_NF4), ">f4").tolist()),
    )
}

# ml_dtypes' float8_e4m3 is absent on purpose: it has infinities, so it is not our e4m3.
ML_DTYPES_NAMES = {
    "float4_e2m1fn": "e2m1",
    "float6_e2m3fn": "e2m3",
    "float6_e3m2fn": "e3m2",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e4m3fnuz": "e4m3fnuz",
    "float8_e5m2fnuz": "e5m2fnuz",
    "float8_e8m0fnu": "e8m0",
}

# The other small floats of ml_dtypes. An array of one can be multiplied, but they are not in the catalog.
OTHER_ML_DTYPES = {
    name: Format(name, exponent_bits=e, mantissa_bits=7 - e, bias=bias, specials=specials)
    for name, e, bias, specials in (
        ("float8_e3m4", 3, 3, "ieee"),
        ("float8_e4m3", 4, 7, "ieee"),
        ("float8_e4m3b11fnuz", 4, 11, "fnuz"),
    )
}


_P3109_NAME = re.compile(r"(?:binary|p3109_k)(\d)p(\d)([su])([ef])", re.ASCII)
P3109_NAMES = tuple(
    f"binary{bits}p{precision}{sign}{domain}"
    for bits in range(3, 9)
    for sign in "su"
    for precision in range(1, bits + (sign == "u"))
    for domain in "ef"
)


def _p3109(key: str) -> Format | None:
    """The format of §1.8 with this name, or with gfloat's name for it."""
    match = _P3109_NAME.fullmatch(key)
    if match is None or (name := "binary{}p{}{}{}".format(*match.groups())) not in P3109_NAMES:
        return None
    signed, mantissa_bits = match[3] == "s", int(match[2]) - 1
    exponent_bits = int(match[1]) - signed - mantissa_bits
    return Format(
        name,
        exponent_bits=exponent_bits,
        mantissa_bits=mantissa_bits,
        bias=2 ** (exponent_bits - 1),
        specials="p3109" if match[4] == "e" else "fnuz" if signed else "fn",
        signed=signed,
    )


def find_format(name: str) -> Format | None:
    """The built-in format with this name, or its name in ml_dtypes, gfloat or MX 1.1, in any letter case."""
    key = name.lower()
    return FORMATS.get("e8m0" if key == "ue8m0" else ML_DTYPES_NAMES.get(key, key)) or _p3109(key)


def format_data(fmt: Format) -> str | dict[str, Any]:
    """A format as a stored file gives it."""
    return fmt.name if NAMED_IN_FILES.get(fmt.name) == fmt else fmt.to_dict()


FormatLike: TypeAlias = str | os.PathLike[str] | Format


def is_toml_path(name: object) -> bool:
    """Whether a scheme's name stands for a file."""
    if isinstance(name, str):
        return name.lower().endswith(".toml") or os.path.isfile(name)  # noqa: PTH113 - takes any text
    return isinstance(name, os.PathLike)


def get_format(fmt: FormatLike, /) -> Format:
    """The `Format` that a name, or a TOML file of its fields, stands for. A `Format` is returned as it is."""
    if isinstance(fmt, Format):
        return fmt
    if not isinstance(fmt, str | os.PathLike):
        raise InvalidTypeError(f"a format is a name, a Format or the path of a TOML file, not {show(fmt)}")
    if isinstance(fmt, str) and (found := find_format(fmt)):
        return found
    if not is_toml_path(fmt):
        raise unknown_name("format", fmt, [*FORMATS, *ML_DTYPES_NAMES], P3109_NAMES)
    with naming(path := Path(fmt), keep_type=True):
        table = read_toml(path, "a format file", MAX_FILE_BYTES)
        if table.keys() & {"base", "element"}:
            raise InvalidValueError("it is a recipe, not a format; a format is, for example, e4m3")
        return Format.from_dict({"name": path.stem} | table)
