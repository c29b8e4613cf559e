"""What comes back from a target."""

from typing import TypeAlias

from ..floats import Array


class TargetFailure(Exception):
    """The target did something other than answer. After a `fatal` failure it is not asked again."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message, fatal)
        self.message, self.fatal = message, fatal


# A batch's results and its masks of x and z digits, or why there are none.
Answer: TypeAlias = tuple[dict[str, Array], dict[str, Array]] | TargetFailure
