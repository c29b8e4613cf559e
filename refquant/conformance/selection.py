"""Which signatures a run covers."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ..compare.verdicts import LENIENT, Rules
from ..errors import InvalidValueError
from ..executors import cores
from ..formats import DETERMINISTIC_ROUNDINGS, FORMATS, Cast, Format, get_format
from ..layout import Layout, LayoutLike, get_layout, scale_layout
from ..recipes import Recipe, catalog, get_scheme
from ..recipes.catalog import RecipeLike
from ..registry import get_backend
from ..vectors.operation import Operation
from ..vectors.operations import choose_operation, get_operation, make_signature, operations_of
from ..vectors.signature import DTYPES, Signature
from .calling import Convention
from .shapes import KINDS, check_kinds, check_memory
from .targets import BackendTarget, ProgramTarget, Target


def _other_casts(fmt: Format) -> list[Cast]:
    """Every mode, saturating and not. A format without NaN cannot but saturate, so its options alternate."""
    if fmt.table:
        return [Cast(fmt, nan=nan) for nan in ("zero", "max")]
    if fmt.nan_code is None:
        options = itertools.cycle([(False, "zero"), (True, "max")])
        return [Cast(fmt, mode, *next(options)) for mode in DETERMINISTIC_ROUNDINGS]
    return [Cast(fmt, *pair) for pair in itertools.product(DETERMINISTIC_ROUNDINGS, (True, False))]


def _every_scheme() -> list[Format | Recipe]:
    """The catalogs, and of the P3109 formats one of each sign that has infinities (§1.8)."""
    return [*FORMATS.values(), *map(get_format, ("binary8p3se", "binary4p1ue")), *catalog().values()]


def _products(
    target: Target,
    schemes: Sequence[Any],
    ops: Sequence[Operation],
    dtypes: Sequence[object],
    options: dict[str, Any],
) -> list[Signature]:
    """An op that is no product refuses the options of one."""
    if not schemes:
        raise InvalidValueError("say what is multiplied, as in --scheme float16")
    found = [
        make_signature(scheme, op=op.name, dtype=dtype, **options)
        for scheme, op, dtype in itertools.product(schemes, ops, dtypes or ["float32"])
    ]
    for signature in found if isinstance(target, BackendTarget) else ():
        target.function(signature)  # it needs a unit
    return list(dict.fromkeys(found))


def choose_signatures(
    target: Target,
    schemes: Sequence[RecipeLike | Format] = (),
    ops: Sequence[str] = (),
    dtypes: Sequence[object] = (),
    level: str = "standard",
    product: Mapping[str, Any] | None = None,
    layout: Layout | None = None,
    **cast: Any,
) -> list[Signature]:
    """A backend gets everything that is not narrowed down. Another target gets one op of the scheme named.

    product: the options of `make_signature` that only a product has. layout: that of a swizzle.
    """
    product = {name: value for name, value in (product or {}).items() if value is not None}
    is_backend = isinstance(target, BackendTarget)
    if not schemes and not is_backend:
        raise InvalidValueError(f"say what {target.label} implements, as in --scheme mxfp4")
    asked, options = list(map(get_operation, ops)), any(value is not None for value in cast.values())
    for op in asked:
        if not op.callable:
            raise op.lacks(
                "calling convention, so conform cannot run it; use --op matmul, or vectors and verify"
            )
        if is_backend and not op.on_backends:
            raise op.lacks("form that a backend offers")
    cast |= {"layout": layout} if layout else {}
    implied = [choose_operation(s, None, product.get("accumulator"), calls=True) for s in schemes if not ops]
    if product or any(op.multiplies for op in asked or implied):
        return _products(target, schemes, asked or implied, dtypes, product | cast)
    signatures = []
    for scheme in [get_scheme(name) for name in schemes] or _every_scheme():
        own = operations_of(scheme)
        offered = [op for op in own if op.on_backends and op.by_default]
        usual = offered if is_backend and not options else own[:1]
        # An op that does not fit a scheme which the user named is an error, which make_signature words.
        for op in ([op for op in asked if op in own] if asked else usual) or (asked if schemes else ()):
            types = dtypes or (DTYPES if is_backend else ["float32"])
            for dtype in op.dtypes if is_backend and len(op.dtypes) == 1 else types:
                for matrix in op.matrices_in(layout) or [None]:
                    signatures.append(make_signature(scheme, op=op.name, dtype=dtype, matrix=matrix, **cast))
            every_cast = is_backend and level == "standard" and not options and "float32" in types
            if every_cast and op.rounds and isinstance(scheme, Format):
                signatures += [make_signature(other, op=op.name) for other in _other_casts(scheme)]
    if is_backend and any(signature.draws_its_own for signature in signatures):
        raise InvalidValueError("a backend has no generator of its own: give --random-width")
    return list(dict.fromkeys(signatures))


def place_layouts(
    given: Sequence[LayoutLike], ops: Sequence[str], convention: Convention
) -> tuple[Layout | None, Convention]:
    """A user's layouts: the one that a swizzle is tested for, or else those of a function's arrays."""
    found = list(map(get_layout, given))
    by_kind = {layout.holds: layout for layout in found}
    if len(by_kind) < len(found):
        raise InvalidValueError("give at most one layout of codes, and one of scales")
    if any(get_operation(op).matrices for op in ops):
        return next(iter([scale_layout(layout) for layout in found]), None), convention
    return None, convention.in_layouts(by_kind.get("codes"), by_kind.get("scales"))


def choose_rules(target: Target, *, strict: bool = False, accept: Sequence[str] = (), **others: Any) -> Rules:
    """Both kinds of harmless difference are accepted, unless the user says which, or asks for none."""
    accept = [accept] if isinstance(accept, str) else accept
    if accept and isinstance(target, BackendTarget):
        raise InvalidValueError("a backend promises the reference's bits, so --accept has no use with one")
    lenient = not strict and not isinstance(target, BackendTarget)
    others.setdefault("limit", 10)
    return Rules(tuple(accept) or (LENIENT if lenient else ()), **others)


def choose_shapes(target: Target, signatures: Sequence[Signature], asked: Sequence[str]) -> tuple[str, ...]:
    """A function gets the large shapes unasked. A backend has its checks of layout for that."""
    kinds = check_kinds(asked)
    if isinstance(target, ProgramTarget):
        if set(kinds) - {"none"}:
            raise InvalidValueError("a program is given one vector a line, so --shapes has no use with one")
        return ()
    for signature in signatures if "huge" in kinds else ():
        if signature.op.multiplies:
            raise signature.op.lacks("huge shape")
        check_memory(signature)
    products = any(signature.op.multiplies for signature in signatures)
    usual = "none" not in kinds and (products or not isinstance(target, BackendTarget))
    return tuple(kind for kind in KINDS if kind in kinds or (kind == "large" and usual))


def observed_types(target: Target, signatures: Sequence[Signature]) -> list[str]:
    """The input types on which a backend's observer operations are checked."""
    used = (
        {s.dtype for s in signatures if not s.op.multiplies} if isinstance(target, BackendTarget) else set()
    )
    return [dtype for dtype in DTYPES if dtype in used]


def default_jobs(target: Target, level: str) -> int:
    """One copy of a user's function or program is enough, short of a sweep. So is one thread for a GPU."""
    if isinstance(target, BackendTarget):
        return 1 if get_backend(target.label).takes_device_arrays else cores()
    return cores() if level == "exhaustive" else 1
