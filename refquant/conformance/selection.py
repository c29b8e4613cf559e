"""Which subjects a run covers."""

import itertools
from collections.abc import Sequence

from ..errors import InvalidValueError, check_choice
from ..executors import cores
from ..formats import DETERMINISTIC_ROUNDINGS, FORMATS, Cast, Format
from ..recipes import Recipe, catalog, get_scheme
from ..recipes.catalog import RecipeLike
from ..registry import get_backend
from ..vectors.signature import DTYPES, Subject, make_subject
from .targets import BackendTarget, Target

OPS = ("encode", "decode", "quantize", "dequantize", "cast")


def _other_casts(fmt: Format) -> list[Subject]:
    """Every mode, saturating and not. A format without NaN cannot but saturate, so its options alternate."""
    if fmt.nan_code is None:
        choices = zip(
            DETERMINISTIC_ROUNDINGS, itertools.cycle([(False, "zero"), (True, "max")]), strict=False
        )
        return [make_subject(Cast(fmt, mode, *options)) for mode, options in choices]
    return [
        make_subject(Cast(fmt, *pair)) for pair in itertools.product(DETERMINISTIC_ROUNDINGS, (True, False))
    ]


def choose_subjects(
    target: Target,
    schemes: Sequence[RecipeLike | Format] = (),
    ops: Sequence[str] = (),
    dtypes: Sequence[object] = (),
    level: str = "standard",
    *,
    rounding: str | None = None,
    saturate: bool | None = None,
    nan: str | None = None,
) -> list[Subject]:
    """A backend gets everything that is not narrowed down. Another target gets one op of the scheme named."""
    is_backend = isinstance(target, BackendTarget)
    if not schemes and not is_backend:
        raise InvalidValueError(f"say what {target.label} implements, as in --scheme mxfp4")
    asked = ["encode" if check_choice("op", op, OPS) == "cast" else op for op in ops]
    options = (rounding, saturate, nan) != (None, None, None)
    subjects = []
    for scheme in [get_scheme(name) for name in schemes] or [*FORMATS.values(), *catalog().values()]:
        own = ["quantize", "dequantize"] if isinstance(scheme, Recipe) else ["encode", "decode"]
        wanted = [op for op in asked if op in own] if asked else own[: 2 if is_backend and not options else 1]
        # An op that does not fit a scheme which the user named is an error, which make_subject words.
        for op in wanted or (asked if schemes else ()):
            types = dtypes or (DTYPES if is_backend else ["float32"])
            for dtype in ["float32"] if op == "decode" and (is_backend or not dtypes) else types:
                subjects.append(
                    make_subject(scheme, op=op, dtype=dtype, rounding=rounding, saturate=saturate, nan=nan)
                )
            if is_backend and op == "encode" and level == "standard" and not options and "float32" in types:
                assert isinstance(scheme, Format)
                subjects += _other_casts(scheme)
    return list(dict.fromkeys(subjects))


def observed_types(target: Target, subjects: Sequence[Subject]) -> list[str]:
    """The input types on which a backend's observer operations are checked."""
    used = {subject.dtype for subject in subjects} if isinstance(target, BackendTarget) else set()
    return [dtype for dtype in DTYPES if dtype in used]


def default_jobs(target: Target, level: str) -> int:
    """One copy of a user's function or program is enough, short of a sweep. So is one thread for a GPU."""
    if isinstance(target, BackendTarget):
        return 1 if get_backend(target.label).takes_device_arrays else cores()
    return cores() if level == "exhaustive" else 1
