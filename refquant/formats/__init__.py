"""The narrow number formats, and the casts into them."""

from .cast import (
    BASIC_ROUNDINGS,
    DETERMINISTIC_ROUNDINGS,
    DIRECTED_ROUNDINGS,
    NAN_POLICIES,
    NEAREST_ROUNDINGS,
    ROUNDINGS,
    TABLE_ROUNDING,
    Cast,
    check_rounding,
)
from .catalog import (
    FORMATS,
    MAX_FILE_BYTES,
    ML_DTYPES_NAMES,
    NAMED_IN_FILES,
    OTHER_ML_DTYPES,
    P3109_NAMES,
    FormatLike,
    find_format,
    format_data,
    get_format,
    is_toml_path,
)
from .record import SPECIALS, Format

__all__ = [
    "BASIC_ROUNDINGS",
    "DETERMINISTIC_ROUNDINGS",
    "DIRECTED_ROUNDINGS",
    "FORMATS",
    "MAX_FILE_BYTES",
    "ML_DTYPES_NAMES",
    "NAMED_IN_FILES",
    "NAN_POLICIES",
    "NEAREST_ROUNDINGS",
    "OTHER_ML_DTYPES",
    "P3109_NAMES",
    "ROUNDINGS",
    "SPECIALS",
    "TABLE_ROUNDING",
    "Cast",
    "Format",
    "FormatLike",
    "check_rounding",
    "find_format",
    "format_data",
    "get_format",
    "is_toml_path",
]
