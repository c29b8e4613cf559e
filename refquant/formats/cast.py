"""The record of a cast into a format (spec chapter 2)."""

from dataclasses import dataclass

from ..errors import (
    InvalidValueError,
    check_choice,
    check_flag,
    show,
)
from .record import Format

NEAREST_ROUNDINGS = ("ties_even", "ties_away", "ties_zero")
DIRECTED_ROUNDINGS = ("toward_zero", "toward_positive", "toward_negative")
BASIC_ROUNDINGS = (*NEAREST_ROUNDINGS, *DIRECTED_ROUNDINGS)
DETERMINISTIC_ROUNDINGS = (*BASIC_ROUNDINGS, "to_odd")
ROUNDINGS = (*DETERMINISTIC_ROUNDINGS, "stochastic")
TABLE_ROUNDING = "ties_down"
NAN_POLICIES = ("error", "zero", "max")


def check_rounding(rounding: object, fmt: Format) -> str:
    """The mode of a cast to `fmt`. A table has one rule, for which the default mode stands too (§2.8)."""
    if not fmt.table:
        return check_choice("rounding", rounding, ROUNDINGS)
    if check_choice("rounding", rounding, (*ROUNDINGS, TABLE_ROUNDING)) not in ("ties_even", TABLE_ROUNDING):
        raise InvalidValueError(
            f"rounding={rounding!r} has no use with {show(fmt.name)}: a table rounds to nearest, ties down"
        )
    return TABLE_ROUNDING


@dataclass(frozen=True)
class Cast:
    """Everything that decides which code a number gets (spec chapter 2)."""

    format: Format
    rounding: str = "ties_even"
    saturate: bool = True
    nan: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rounding", check_rounding(self.rounding, self.format))
        object.__setattr__(self, "saturate", check_flag("saturate", self.saturate))
        check_choice("nan policy", self.nan, NAN_POLICIES)

    @property
    def format_version(self) -> int:
        """The earliest version of the stored formats that can describe it."""
        return 2 if self.rounding == "to_odd" else self.format.format_version

    @property
    def refuses_nan(self) -> bool:
        """Whether a NaN input is an error (§2.5)."""
        return self.nan == "error" and self.format.nan_code is None

    def nan_error(self) -> InvalidValueError:
        """What every backend raises when `refuses_nan` holds and it meets one."""
        return InvalidValueError(
            f"the input holds a NaN, which {self.format.name} cannot represent; "
            "pass nan='zero' or nan='max' to give it a code"
        )
