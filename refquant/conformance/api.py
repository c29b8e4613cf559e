"""The conformance suite for pytest users."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..compare.waivers import read_waivers
from ..errors import InvalidTypeError, RefquantError, check_flag, show
from ..formats import Format
from ..recipes.catalog import RecipeLike
from .run import conform
from .selection import choose_signatures
from .targets import CallableTarget


class ConformanceError(RefquantError, AssertionError):
    """An implementation differs from the reference. The message is the report."""


def assert_conforms(
    function: Callable[..., Any],
    scheme: RecipeLike | Format,
    *,
    op: str | None = None,
    dtype: object = "float32",
    level: str = "standard",
    seed: int = 0,
    strict: bool = False,
    waivers: str | os.PathLike[str] | None = None,
    rounding: str | None = None,
    saturate: bool | None = None,
    nan: str | None = None,
) -> None:
    """Raise an AssertionError with the report of `refquant conform`, unless `function` passes.

    `dtype` is the command's `--input`, and the other options have the command's names. The function runs in
    this process, so there is no timeout.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {show(function)}")
    if not isinstance(waivers, str | os.PathLike | None):
        raise InvalidTypeError(f"waivers must be the path of a waiver file, not {show(waivers)}")
    target = CallableTarget(getattr(function, "__name__", "the function"), 0, function)
    signatures = choose_signatures(
        target, [scheme], [] if op is None else [op], [dtype], rounding=rounding, saturate=saturate, nan=nan
    )
    accepted = [] if waivers is None else read_waivers(Path(waivers))
    report = conform(
        target, signatures, level=level, seed=seed, strict=check_flag("strict", strict), waivers=accepted
    )
    if not report.passed:
        raise ConformanceError(report.as_text())
