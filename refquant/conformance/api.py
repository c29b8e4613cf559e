"""The conformance suite for pytest users."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..accumulators import AccumulatorLike
from ..arrays import as_float_dtype
from ..compare.waivers import read_waivers
from ..errors import InvalidTypeError, RefquantError, check_flag, refuse_options, show
from ..formats import Format
from ..layout import LayoutLike
from ..observers.base import CoreObserver
from ..recipes.catalog import RecipeLike
from ..vectors.operations import OBSERVE, observes
from ..vectors.stream import STREAM
from .calling import Convention
from .observing.run import conform_observer
from .observing.schemes import parse_scheme
from .run import conform
from .selection import choose_rules, choose_signatures, place_layouts
from .targets import CallableTarget


class ConformanceError(RefquantError, AssertionError):
    """An implementation differs from the reference. The message is the report."""


def assert_conforms(
    function: Callable[..., Any],
    scheme: RecipeLike | Format | CoreObserver,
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
    names. The function runs in this process, so there is no timeout. With op="observe", `function` builds
    an observer, and `scheme` is one of ours, or names it with its settings: "MinMaxObserver(dtype=quint8)".
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {show(function)}")
    if not isinstance(waivers, str | os.PathLike | None):
        raise InvalidTypeError(f"waivers must be the path of a waiver file, not {show(waivers)}")
    known = () if waivers is None else tuple(read_waivers(Path(waivers)))
    label, strict = getattr(function, "__name__", "the function"), check_flag("strict", strict)
    flags = {"packed": packed, "swizzled": swizzled, "pass_global_scale": pass_global_scale}
    cast: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan}
    cast["random_width"] = random_width
    product: dict[str, Any] = {"accumulator": accumulator, "second": second}
    if observes([op]):
        unused = cast | product | {"layout": layout, "bound": bound}
        given: dict[str, object] = {name: value is not None for name, value in unused.items()}
        given |= flags | {"shapes": shapes, "stream": stream != STREAM, "standard": standard != "mx-1.0"}
        refuse_options(f"with op {OBSERVE}", given)
        target = CallableTarget(label, 0, function, convention=Convention(arrays))
        rules = choose_rules(target, strict=True, accept=accept, waivers=known)
        meant, name = parse_scheme(scheme), as_float_dtype(dtype, "the input type").name
        observed = conform_observer(target, meant, rules, dtype=name, level=level, seed=seed)
        if not observed.passed:
            raise ConformanceError(observed.as_text())
        return
    if isinstance(scheme, CoreObserver):
        raise InvalidTypeError(f"scheme is a {type(scheme).__name__}, which needs op={OBSERVE!r}")
    checked: dict[str, Any] = {name: check_flag(name, value) for name, value in flags.items()}
    convention = Convention(arrays, **checked)
    ops: list[str] = [] if op is None else [op]
    named: Any = layout if isinstance(layout, list | tuple) else [] if layout is None else [layout]
    tested, convention = place_layouts(named, ops, convention)
    target = CallableTarget(label, 0, function, convention=convention)
    signatures = choose_signatures(target, [scheme], ops, [dtype], product=product, layout=tested, **cast)
    rules = choose_rules(target, strict=strict, accept=accept, standard=standard, waivers=known, bound=bound)
    report = conform(target, signatures, rules, level=level, seed=seed, stream=stream, shapes=shapes)
    if not report.passed:
        raise ConformanceError(report.as_text())
