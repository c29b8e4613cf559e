"""The task of `audit`: holding one quantized tensor against its original, and against each recipe."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...diagnosis.naming import name_change, nearest
from ...files import LazyTensor
from ...floats import Array, bits_of
from ...layout import unpack_bits
from ...recipes import Recipe
from ...tiling import Region, Shape
from ..chunked import Chunked, Piece
from ..layouts import Packed
from ..measure import Error, measure
from ..progress import Advance
from .candidates import Candidate, Globals, Origin, recipes_to_try
from .damage import NEAR, TOLERANCE, count_unusable, find_damage
from .findings import DAMAGED, DIFFERS, MATCH, NO_MATCH, Finding
from .reading import Reading, best_reading

# From this relative error on, the stored values say next to nothing about the original.
_UNRELATED = 0.9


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

    @property
    def original(self) -> LazyTensor:
        return self.originals[0]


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


def _closest(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidates, which are tied."""
    return nearest(candidates, lambda c: (c.differences, c.origin, c.codes))


def _global_fault(globals_: Globals, best: Candidate | None) -> str | None:
    stored = globals_.stored
    if not 0 < stored < np.inf:
        return f"the global scale is {stored}"
    if best is None or best.origin is not Origin.WRONG:
        return None
    source, recipe = globals_.source, best.job.recipe
    g = float(source.trace(best.job)["g"]) if recipe.global_scale else 1.0
    near = best.codes + best.scales <= source.tensor.size // NEAR
    if not near or abs(float(globals_.stored_for(recipe)) / g - 1) <= TOLERANCE:
        return None
    found = "missing" if globals_.packed.global_scale is None else f"{stored:.6g}"
    wanted = 1 / g if globals_.is_reciprocal(recipe) else g
    return f"the global scale is {found}, but the codes were made with {wanted:.6g}"


def _faults(reading: Reading, globals_: Globals, best: Candidate | None, unusable: list[str]) -> list[str]:
    faults = ["nibbles are swapped"] if reading.swapped else []
    if reading.inverted:
        faults.append("the global scale is inverted: the layout needs its reciprocal")
    if fault := _global_fault(globals_, best):
        faults.append(fault)
    if best is not None and not best.differences:
        return faults  # whatever is not finite, the recipe put there
    if not faults and not unusable and best is not None and (fault := find_damage(reading, best)):
        return [fault]
    return faults + unusable


def _names(candidates: list[Candidate]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(candidate.job.recipe.name for candidate in candidates))


def _finding(task: PackedTask, candidates: list[Candidate], error: Error, faults: list[str]) -> Finding:
    shown = _closest(candidates)
    verdict = MATCH if shown and not shown[0].differences else NO_MATCH
    notes: tuple[str, ...] = ()
    if task.asked is not None:
        asked = _closest([c for c in candidates if c.job.recipe == task.asked])
        if not asked:
            notes += (f"{task.asked.name} does not give these formats and blocks",)
        if not asked or asked[0].differences:
            notes += (f"it matches {' = '.join(_names(shown))}",) if verdict == MATCH else ()
            verdict, shown = DIFFERS, asked
    if verdict == NO_MATCH and not faults and error.relative >= _UNRELATED:
        notes += ("far from the original: rescaled, rotated, or from another model",)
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


def _exact_test(reading: Reading, globals_: Globals, first: Shape | None) -> Callable[[Recipe], bool]:
    """Whether a recipe gives the whole stored tensor. Most fail at once, in the block of the code `first`."""
    source, small = reading.source, list(reading.source.sample)
    if first is not None:
        spans = zip(first, source.unit, source.tensor.shape, strict=True)
        region = tuple(slice(i - i % unit, min(i - i % unit + unit, n)) for i, unit, n in spans)
        small.insert(0, (region, source.tensor.read(region)))
    uncompiled = replace(source, backend="numpy")
    probes = [(uncompiled, region, x, reading.stored(region)) for region, x in small]

    def reproduces(recipe: Recipe) -> bool:
        trials = [c for c in globals_.candidates([recipe]) if c.origin is not Origin.WRONG]
        whole = ((source, region, x, reading.stored(region)) for region, x in source.chunks())
        for probe in itertools.chain(probes, whole):
            for trial in trials:
                _compare(trial, *probe)
            if not (trials := [trial for trial in trials if not trial.differences]):
                return False
        return True

    return reproduces


def audit_packed(task: PackedTask, advance: Advance) -> Finding:
    packed = task.packed
    sources = [Chunked(tensor, packed.block, task.backend, task.chunk) for tensor in task.originals]
    reading = best_reading(packed, sources)
    fused = [Chunked(tensor, packed.block, limit=task.chunk) for tensor in task.fused]
    globals_ = Globals(packed, reading.source, fused, reading.inverted)
    recipes = recipes_to_try(packed, task.layout, task.asked)
    candidates = _shortlist(reading, globals_.candidates(recipes), task.asked)
    candidates, error, unusable = _scan(reading, candidates, task.asked, advance)
    faults = _faults(reading, globals_, next(iter(_closest(candidates)), None), unusable)
    finding = _finding(task, candidates, error, faults)
    if faults or not (closest := _closest(candidates)) or not closest[0].differences:
        return finding
    reproduces = _exact_test(reading, globals_, closest[0].first)
    cause = name_change(recipes, [candidate.job.recipe for candidate in closest], reproduces)
    return replace(finding, notes=(cause, *finding.notes)) if cause else finding
