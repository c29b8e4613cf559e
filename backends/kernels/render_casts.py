"""Formats and casts as pieces of C, from which render.py makes its functions."""

import bisect
import struct
from collections.abc import Iterable

from refquant.floats import INFINITY
from refquant.formats import Cast, Format

# An unsigned P3109 format ends as IEEE 754's do: in infinity, and then NaN.
_KINDS = {"none": "RQ_NONE", "fn": "RQ_FN_NAN", "ieee": "RQ_IEEE", "fnuz": "RQ_FNUZ", "p3109": "RQ_IEEE"}
# A table of up to this many values is compared with every threshold, which needs no memory.
_SHORT_TABLE = 16


def _bits(value: float) -> int:
    return INFINITY if value >= 2.0**128 else int(struct.unpack("<I", struct.pack("<f", value))[0])


def word(value: float) -> str:
    """The bits of a float32, in hexadecimal."""
    return f"0x{_bits(value):08X}"


def c_function(signature: str, *lines: str) -> str:
    return "\n".join([f"RQ_FN {signature} {{", *(f"  {line}" for line in lines), "}\n"])


def render_format(fmt: Format) -> str:
    """An rq_format initialiser. A table has none."""
    assert not fmt.table
    kind = "RQ_INTEGER" if fmt.is_integer else _KINDS[fmt.specials] if fmt.has_zero else "RQ_NO_ZERO"
    kind = "RQ_SIGNED_P3109" if fmt.specials == "p3109" and fmt.signed else kind
    return f"{{{kind}, {fmt.bits}, {fmt.signed:d}, {fmt.mantissa_bits}, {fmt.emin}, {fmt.max_code}}}"


def render_cast(
    cast: Cast, zero_sign: str = "keep", nan_code: int | None = None, limit: int | None = None
) -> str:
    """An rq_cast initialiser. `nan_code` replaces §2.5, and `limit` the largest positive magnitude code."""
    fmt = cast.format
    saturate = cast.saturate or fmt.nan_code is None
    ceiling = fmt.magnitude(limit or fmt.max_code + (not saturate))
    negative_ceiling = fmt.magnitude(fmt.max_negative_magnitude + (not saturate)) if fmt.signed else 0
    nan_sign = 0
    if nan_code is None and fmt.nan_code is not None:
        nan_code, nan_sign = fmt.nan_code, fmt.sign_bit
    elif nan_code is None:
        nan_code = fmt.max_code if cast.nan == "max" else 0
    zero_sign = zero_sign if fmt.has_negative_zero else "positive"
    return (
        f"{{{render_format(fmt)}, RQ_{cast.rounding.upper()}, {saturate:d}, RQ_{zero_sign.upper()}, "
        f"{word(ceiling)}, {word(negative_ceiling)}, {nan_code}, {nan_sign}}}"
    )


def threshold_ranks(fmt: Format) -> list[int]:
    """rq_rank of each threshold of a table."""
    return [_bits(abs(value)) * (-1 if value < 0 else 1) for value in fmt.thresholds]


def _listed(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def decode_lines(fmt: Format) -> list[str]:
    """Lines of C that return the value of `code`."""
    if not fmt.table:
        return [f"const rq_format format = {render_format(fmt)};", "return rq_decode(code, format);"]
    return [
        f"static const rq_u32 table[] = {_listed(f'{word(value)}u' for value in fmt.table)};",
        f"return table[code & {len(fmt.table) - 1}];",
    ]


def cast_lines(cast: Cast, name: str, zero_sign: str = "keep", nan_code: int | None = None) -> list[str]:
    """Lines of C that return the code of the variable `name`."""
    fmt = cast.format
    if not fmt.table:
        return [
            f"const rq_cast c = {render_cast(cast, zero_sign, nan_code)};",
            f"return rq_encode({name}, c);",
        ]
    if nan_code is None:  # §2.8
        nan_code = fmt.max_code if cast.nan == "max" else bisect.bisect_left(fmt.thresholds, 0)
    ranks = threshold_ranks(fmt)
    lines = [f"const rq_i32 rank = rq_rank({name});", "rq_i32 code = 0;"]
    if len(fmt.table) <= _SHORT_TABLE:
        lines += [f"code += rank > {rank};" for rank in ranks]
    else:
        lines.insert(0, f"static const rq_i32 thresholds[] = {_listed(ranks)};")
        steps = [2**bit for bit in reversed(range(fmt.bits))]
        lines += [f"code += rank > thresholds[code + {step - 1}] ? {step} : 0;" for step in steps]
    return [*lines, f"return rq_is_nan({name}) ? {nan_code} : (rq_u32)code;"]
