"""The conformance suite for pytest users."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..accumulators import AccumulatorLike
from ..compare.waivers import read_waivers
from ..errors import InvalidTypeError, RefquantError, check_flag, show
from ..formats import Format
from ..layout import LayoutLike
from ..recipes.catalog import RecipeLike
from ..vectors.stream import STREAM
from .calling import Convention
from .run import conform
from .selection import choose_rules, choose_signatures, place_layouts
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
    accept: Sequence[str] = (),
    standard: str = "mx-1.0",
    shapes: Sequence[str] = (),
    stream: int = STREAM,
    random_width: int | None = None,
    pass_global_scale: bool = False,
    arrays: str = "auto",
    packed: bool = False,
    swizzled: bool = False,
    layout: LayoutLike | Sequence[LayoutLike] | None = None,
    accumulator: AccumulatorLike | None = None,
    second: RecipeLike | Format | None = None,
    bound: int | None = None,
) -> None:
    """Raise an AssertionError with the report of `refquant conform`, unless `function` passes.

    `dtype` is the command's `--input`, or for a product its `--output`. The other options have the command's
    names. The function runs in this process, so there is no timeout.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {show(function)}")
    if not isinstance(waivers, str | os.PathLike | None):
        raise InvalidTypeError(f"waivers must be the path of a waiver file, not {show(waivers)}")
    flags = {"packed": packed, "swizzled": swizzled, "pass_global_scale": pass_global_scale}
    checked: dict[str, Any] = {name: check_flag(name, value) for name, value in flags.items()}
    convention = Convention(arrays, **checked)
    ops: list[str] = [] if op is None else [op]
    named: Any = layout if isinstance(layout, list | tuple) else [] if layout is None else [layout]
    tested, convention = place_layouts(named, ops, convention)
    target = CallableTarget(getattr(function, "__name__", "the function"), 0, function, convention=convention)
    cast: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan}
    cast["random_width"] = random_width
    cast["product"] = {"accumulator": accumulator, "second": second}
    signatures = choose_signatures(target, [scheme], ops, [dtype], layout=tested, **cast)
    known = () if waivers is None else tuple(read_waivers(Path(waivers)))
    strict = check_flag("strict", strict)
    rules = choose_rules(target, strict=strict, accept=accept, standard=standard, waivers=known, bound=bound)
    report = conform(target, signatures, rules, level=level, seed=seed, stream=stream, shapes=shapes)
    if not report.passed:
        raise ConformanceError(report.as_text())
