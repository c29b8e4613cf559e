"""The task of `audit`: holding one quantized tensor against its original, and against each recipe."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...diagnosis.naming import name_change, nearest
from ...files import LazyTensor
from ...recipes import Recipe
from ...tiling import Shape
from ..chunked import Chunked
from ..layouts import OWN_LAYOUT, Packed
from ..measure import Error
from ..progress import Advance
from .candidates import Candidate, Origin, gives_arrays, recipes_to_try
from .damage.tiles import TILE
from .damage.unusable import count_unusable
from .damage.verdict import Conclusion, find_damage
from .findings import DAMAGED, DIFFERS, MATCH, NO_MATCH, Finding
from .global_scales import Globals, RowGlobals
from .reading import Reading, best_reading

# From this relative error on, the stored values say next to nothing about the original.
_UNRELATED = 0.9
# Up to this one, what looks like a wrong scale may be a recipe that rounds one way.
_BIASED = 0.5
# Up to this many elements, numpy tries a recipe sooner than a kernel is compiled for it.
_NOT_WORTH_A_KERNEL = 2**23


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
    others: tuple["PackedTask", ...] = ()  # what else the same arrays may mean

    @property
    def original(self) -> LazyTensor:
        return self.originals[0]


def _survivors(candidates: list[Candidate], asked: Recipe | None) -> list[Candidate]:
    """Those not far behind the best. One that has been exact so far always stays."""
    least = min((candidate.differences for candidate in candidates), default=0)
    return [c for c in candidates if c.differences <= 1.25 * least + 8 or c.job.recipe == asked]


def _shortlist(reading: Reading, candidates: list[Candidate], asked: Recipe | None) -> list[Candidate]:
    def can_wait(trial: Candidate) -> bool:
        """A search is slow, and with a g from elsewhere it cannot beat an exact recipe with its own."""
        return bool(trial.job.recipe.error) and trial.origin is not Origin.AMAX and trial.job.recipe != asked

    trials = [replace(candidate) for candidate in candidates]
    for region, x in reading.source.sample:
        stored = reading.repaired(reading.stored(region))
        late = [trial for trial in trials if can_wait(trial)]
        early = [trial for trial in trials if not can_wait(trial)]
        for trial in early:
            trial.compare(reading.source, region, x, stored)
        if any(not trial.differences and trial.origin is Origin.AMAX for trial in early):
            trials, late = early, []
        for trial in late:
            trial.compare(reading.source, region, x, stored)
    return [Candidate(trial.job, trial.origin, trial.notes) for trial in _survivors(trials, asked)]


def _scan(
    reading: Reading, candidates: list[Candidate], asked: Recipe | None, advance: Advance
) -> tuple[list[Candidate], Error, list[str]]:
    """One pass over the tensor: the candidates that are left, the error, and values that cannot be used."""
    error, unusable = Error(), Counter[str]()
    for region, x in reading.source.chunks():
        piece = reading.stored(region)
        error += reading.error(region, x, piece)
        piece = reading.repaired(piece)
        unusable.update(count_unusable(reading, region, x, piece))
        for candidate in candidates:
            candidate.compare(reading.source, region, x, piece)
        candidates = _survivors(candidates, asked)
        advance(x.nbytes)
    return candidates, error, [f"{what}: {count}" for what, count in unusable.items() if count]


def _closest(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidates, which are tied."""
    return nearest(candidates, lambda c: (c.differences, c.origin, c.codes))


def _faults(
    reading: Reading, globals_: Globals | RowGlobals, best: Candidate | None, unusable: list[str]
) -> list[str]:
    faults = ["nibbles are swapped"] if reading.swapped else []
    if reading.inverted:
        faults.append("the global scale is inverted: the layout needs its reciprocal")
    if fault := globals_.fault(best):
        faults.append(fault)
    if best is not None and not best.differences:
        return faults  # whatever is not finite, the recipe put there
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
        finding,
        recipes=_names(shown),
        codes=best.codes,
        scales=best.scales,
        zero_points=best.zero_points if task.packed.zero_points else None,
        rows=best.rows if task.packed.row_global_scale else None,
        first=best.first,
        notes=notes,
    )


def _exact_test(
    task: PackedTask, reading: Reading, globals_: Globals | RowGlobals, first: Shape | None
) -> Callable[[Recipe], bool]:
    """Whether a recipe gives the whole stored tensor. Most fail at once, in the block of the code `first`."""
    source, small = reading.source, list(reading.source.sample)
    if first is not None:
        spans = zip(first, source.unit, source.tensor.shape, strict=True)
        region = tuple(slice(i - i % unit, min(i - i % unit + unit, n)) for i, unit, n in spans)
        small.insert(0, (region, source.tensor.read(region)))
    uncompiled = replace(source, backend="numpy")
    probes = [(uncompiled, region, x, reading.stored(region)) for region, x in small]
    if source.tensor.size <= _NOT_WORTH_A_KERNEL:  # hundreds of recipes may agree on zeros or on a few values
        source = replace(uncompiled, limit=min(source.limit, TILE))

    def reproduces(recipe: Recipe) -> bool:
        if not source.suits(recipe) or not gives_arrays(
            recipe, task.packed, task.layout, task.original.dtype
        ):
            return False
        trials = [c for c in globals_.candidates([recipe]) if c.origin is not Origin.WRONG]
        whole = ((source, region, x, reading.stored(region)) for region, x in source.chunks())
        for probe in itertools.chain(probes, whole):
            for trial in trials:
                trial.compare(*probe)
            if not (trials := [trial for trial in trials if not trial.differences]):
                return False
        return True

    return reproduces


def audit_packed(task: PackedTask, advance: Advance) -> Finding:
    packed = task.packed
    recipes = recipes_to_try(packed, task.layout, task.original.dtype, task.asked)
    sources = [
        Chunked.for_recipes(tensor, packed.block, [packed.recipe, *recipes], task.backend, task.chunk)
        for tensor in task.originals
    ]
    # Only our own layout says whether there was a transform.
    possible = (r.transform for r in recipes if r.transform and task.layout != OWN_LAYOUT)
    reading = best_reading(packed, sources, list(dict.fromkeys(possible)))
    recipes = [recipe for recipe in recipes if recipe.transform == reading.transform or recipe == task.asked]
    globals_: Globals | RowGlobals = RowGlobals(packed, reading.source)
    if not packed.recipe.has_row_global:
        fused = [Chunked(tensor, packed.block, limit=task.chunk) for tensor in task.fused]
        globals_ = Globals(packed, reading.source, fused, reading.inverted)
    candidates = _shortlist(reading, globals_.candidates(recipes), task.asked)
    candidates, error, unusable = _scan(reading, candidates, task.asked, advance)
    closest = _closest(candidates)
    faults, verdict, cause = (
        _faults(reading, globals_, next(iter(closest), None), unusable),
        Conclusion(),
        None,
    )
    # Formats that no recipe has are held against the plainest rounding to them.
    best = (
        closest[0]
        if closest
        else Candidate(reading.source.job(packed.recipe), Origin.GIVEN, codes=task.original.size)
    )
    if not faults and best.differences:
        verdict = find_damage(reading, best)
        may_be_a_recipe = verdict.fitted and not (verdict.damage and error.relative > _BIASED)
        if may_be_a_recipe and closest and reading.keeps_order():
            reproduces = _exact_test(task, reading, globals_, best.first)
            cause = name_change(recipes, [candidate.job.recipe for candidate in closest], reproduces)
        faults = [verdict.damage] if verdict.damage and not cause else []
    finding = _finding(task, candidates, error, faults)
    notes = (cause, *finding.notes) if cause else (*finding.notes, *verdict.notes)
    return replace(
        finding, notes=notes, transform=reading.transform, other_scales=verdict.in_scales and not cause
    )
