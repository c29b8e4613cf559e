"""The task of `audit`: holding one stored tensor against its original, and against each recipe."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..files import LazyTensor
from ..floats import Array, bits_of
from ..layout import unpack_bits
from ..recipes import Recipe
from ..tiling import Region, Shape
from .candidates import Candidate, Globals, Origin, recipes_to_try
from .chunked import Chunked, Piece
from .damage import NEAR, TOLERANCE, count_unusable, find_damage
from .layouts import Packed
from .measure import Error, measure
from .reading import Reading, best_reading
from .running import Advance

MATCH = "match"
NO_MATCH = "no recipe matches"
DAMAGED = "damaged"
DIFFERS = "differs"  # from the recipe that was asked for
UNCHECKED = "unchecked"
COPIED = "copied"
CHANGED = "changed"
MISSING = "missing"


@dataclass(frozen=True)
class Finding:
    """The audit of one tensor. `layout` is None for one that is not quantized."""

    name: str
    verdict: str
    layout: str | None = None
    shape: Shape | None = None
    recipes: tuple[str, ...] = ()  # those that match, or the nearest; several are tied
    codes: int | None = None  # how many differ from theirs
    scales: int | None = None
    first: Shape | None = None
    error: Error = field(default_factory=Error)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PackedTask:
    name: str
    layout: str
    packed: Packed
    originals: tuple[LazyTensor, ...]  # each orientation of the original that has the stored shape
    fused: tuple[LazyTensor, ...]
    asked: Recipe | None
    backend: str
    chunk: int


@dataclass(frozen=True)
class PlainTask:
    """A tensor that is not quantized."""

    name: str
    stored: LazyTensor
    originals: tuple[LazyTensor]
    chunk: int


def _compare(candidate: Candidate, source: Chunked, region: Region, x: Array, stored: Piece) -> None:
    made = source.quantize(candidate.job, region, x)
    scales = bits_of(made.scales) != bits_of(stored.scales)
    candidate.scales += int(np.count_nonzero(scales[source.first_seen(region)]))
    changed = made.data ^ stored.data
    if not changed.any():
        return
    codes = unpack_bits(changed, candidate.job.recipe.element.bits, x.shape[-1])
    candidate.codes += int(np.count_nonzero(codes))
    if candidate.codes and candidate.first is None:
        index = np.unravel_index(np.argmax(codes != 0), codes.shape)
        candidate.first = tuple(int(i) + span.start for i, span in zip(index, region, strict=True))


def _survivors(candidates: list[Candidate], asked: Recipe | None) -> list[Candidate]:
    """Those not far behind the best. One that has been exact so far always stays."""
    least = min((candidate.differences for candidate in candidates), default=0)
    return [c for c in candidates if c.differences <= 1.25 * least + 8 or c.job.recipe == asked]


def _shortlist(reading: Reading, candidates: list[Candidate], asked: Recipe | None) -> list[Candidate]:
    trials = [replace(candidate) for candidate in candidates]
    for region, x in reading.source.sample:
        stored = reading.repaired(reading.stored(region))
        for trial in trials:
            _compare(trial, reading.source, region, x, stored)
    return [replace(trial, codes=0, scales=0, first=None) for trial in _survivors(trials, asked)]


def _scan(
    reading: Reading, candidates: list[Candidate], asked: Recipe | None, advance: Advance
) -> tuple[list[Candidate], Error, list[str]]:
    """One pass over the tensor: the candidates that are left, the error, and values that cannot be used."""
    error, bad_scales, bad_codes = Error(), 0, 0
    for region, x in reading.source.chunks():
        piece = reading.stored(region)
        error += measure(x, reading.values(region, piece))
        piece = reading.repaired(piece)
        scales, codes = count_unusable(reading, region, x, piece)
        bad_scales, bad_codes = bad_scales + scales, bad_codes + codes
        for candidate in candidates:
            _compare(candidate, reading.source, region, x, piece)
        candidates = _survivors(candidates, asked)
        advance(x.nbytes)
    counts = {"NaN, infinite or negative scales": bad_scales, "NaN or infinite codes": bad_codes}
    return candidates, error, [f"{what}: {count}" for what, count in counts.items() if count]


def _nearest(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidates, which are tied."""
    best = min(((c.differences, c.origin, c.codes) for c in candidates), default=None)
    return [c for c in candidates if (c.differences, c.origin, c.codes) == best]


def _global_fault(globals_: Globals, nearest: Candidate | None) -> str | None:
    stored = globals_.stored
    if not 0 < stored < np.inf:
        return f"the global scale is {stored}"
    if nearest is None or nearest.origin is not Origin.WRONG:
        return None
    source, recipe = globals_.source, nearest.job.recipe
    g = float(source.steps(nearest.job).g) if recipe.global_scale else 1.0
    near = nearest.codes + nearest.scales <= source.tensor.size // NEAR
    if not near or abs(float(globals_.stored_for(recipe)) / g - 1) <= TOLERANCE:
        return None
    found = "missing" if globals_.packed.global_scale is None else f"{stored:.6g}"
    wanted = 1 / g if globals_.is_reciprocal(recipe) else g
    return f"the global scale is {found}, but the codes were made with {wanted:.6g}"


def _faults(reading: Reading, globals_: Globals, nearest: Candidate | None, unusable: list[str]) -> list[str]:
    faults = ["nibbles are swapped"] if reading.swapped else []
    if reading.inverted:
        faults.append("the global scale is inverted: the layout needs its reciprocal")
    if fault := _global_fault(globals_, nearest):
        faults.append(fault)
    if nearest is not None and not nearest.differences:
        return faults  # whatever is not finite, the recipe put there
    if not faults and not unusable and nearest is not None and (fault := find_damage(reading, nearest)):
        return [fault]
    return faults + unusable


def _names(candidates: list[Candidate]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(candidate.job.recipe.name for candidate in candidates))


def _finding(task: PackedTask, candidates: list[Candidate], error: Error, faults: list[str]) -> Finding:
    shown = _nearest(candidates)
    verdict = MATCH if shown and not shown[0].differences else NO_MATCH
    notes: tuple[str, ...] = ()
    if task.asked is not None:
        asked = _nearest([c for c in candidates if c.job.recipe == task.asked])
        if not asked:
            notes += (f"{task.asked.name} does not give these formats and blocks",)
        if not asked or asked[0].differences:
            notes += (f"it matches {' = '.join(_names(shown))}",) if verdict == MATCH else ()
            verdict, shown = DIFFERS, asked
    finding = Finding(task.name, DAMAGED if faults else verdict, task.layout, task.packed.shape, error=error)
    if not shown:
        return replace(finding, notes=(*faults, *notes))
    best = shown[0]
    if best.origin is Origin.WRONG and best.differences == 1 and not faults:
        notes += ("only the global scale differs",)
    # How a recipe that does not fit would get its global scale says nothing about the tensor.
    notes = (*faults, *(best.notes if faults or verdict == MATCH else ()), *notes)
    return replace(
        finding, recipes=_names(shown), codes=best.codes, scales=best.scales, first=best.first, notes=notes
    )


def _audit_packed(task: PackedTask, advance: Advance) -> Finding:
    packed = task.packed
    reading = best_reading(
        packed, [Chunked(t, packed.block, task.backend, task.chunk) for t in task.originals]
    )
    fused = [Chunked(tensor, packed.block, limit=task.chunk) for tensor in task.fused]
    globals_ = Globals(packed, reading.source, fused, reading.inverted)
    recipes = recipes_to_try(packed, task.layout, task.asked)
    candidates = globals_.candidates(recipes)
    candidates, error, unusable = _scan(
        reading, _shortlist(reading, candidates, task.asked), task.asked, advance
    )
    faults = _faults(reading, globals_, next(iter(_nearest(candidates)), None), unusable)
    return _finding(task, candidates, error, faults)


def _audit_plain(task: PlainTask, advance: Advance) -> Finding:
    (original,), stored = task.originals, task.stored
    same, error, lost = original.dtype == stored.dtype, Error(), 0
    for region, x in original.chunks(limit=task.chunk):
        y = stored.read(region)
        equal = original.dtype == stored.dtype and x.tobytes() == y.tobytes()
        same &= equal
        if original.is_float and y.dtype.kind != "c":
            before, after = (values.reshape(-1).astype(np.float64) for values in (x, y))
            error += measure(before, after)
            lost += 0 if equal else int(np.count_nonzero(np.isfinite(before) & ~np.isfinite(after)))
        advance(x.nbytes)
    notes = () if original.dtype == stored.dtype else (f"{original.dtype} became {stored.dtype}",)
    if lost:
        return Finding(
            task.name,
            DAMAGED,
            shape=stored.shape,
            error=error,
            notes=(f"NaN or infinite values: {lost}", *notes),
        )
    return Finding(task.name, COPIED if same else CHANGED, shape=stored.shape, error=error, notes=notes)


def audit_tensor(task: PackedTask | PlainTask, *, advance: Advance) -> Finding:
    """Audit one tensor. It only reads."""
    with np.errstate(all="ignore"):  # a damaged file may hold any bits
        return _audit_packed(task, advance) if isinstance(task, PackedTask) else _audit_plain(task, advance)
