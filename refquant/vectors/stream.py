"""The stream of vectors for a signature, a level and a seed. Its parts can be made in any order or place."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..backend import Backend
from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_integer, show
from ..floats import Array, Arrays, require_ieee_arithmetic
from ..tiling import keep_heap
from .batch import REFERENCE, Batch, solve
from .cases import BATCH_ELEMENTS, LEVELS, Cases, Maker, PartPlan, measured_tags
from .draws import Draws
from .frames import cast_input
from .inverse import untransformed
from .patterns import Patterns
from .signature import Signature
from .stochastic import random_operands
from .tags import TAGS, tag_mask

# Version 2 is version 1, then more parts. An id keeps its vector in every version.
STREAM = 2
_PATIENCE = 2**12  # random batches


def _kinds(tags: Array) -> Array:
    """0 for an ordinary vector, 1 near an end of the range, 2 with an infinity and 3 with a NaN."""
    kinds: Array = (tags & tag_mask("range-end") != 0).astype(np.uint8)
    kinds[tags & tag_mask("infinity") != 0] = 2
    kinds[tags & tag_mask("nan") != 0] = 3
    return kinds


def _split(signature: Signature, cases: Cases) -> Iterator[tuple[Arrays, Array]]:
    """Operands and tags in bounded groups of one kind, since in some libraries a NaN spoils a tensor."""
    operands = {
        name: array.astype(signature.fields[name].storage, copy=False)
        for name, array in cases.operands.items()
    }
    if not len(next(iter(operands.values()))):
        return
    shared = cases.amax is not None and (signature.shares_amax or not cases.holds_amax)
    amax = Patterns(signature.float_dtype).values(cases.amax)[0] if shared else None
    tags = measured_tags(signature, operands, amax) | tag_mask(*cases.tags)
    kinds, size = _kinds(tags), BATCH_ELEMENTS // signature.lanes
    for kind in range(2 if signature.refuses_not_finite and "input" in operands else 4):
        rows = np.flatnonzero(kinds == kind)
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            yield {name: array[chosen] for name, array in operands.items()}, tags[chosen]


def _with_amax(
    signature: Signature, rows: Array, tags: Array, amax: int, draws: Draws
) -> tuple[Array, Array]:
    """Blocks as a tensor that holds A. If none has it, a copy of one gets it: first, last or between."""
    grid = Patterns(signature.float_dtype)
    sizes = rows & grid.mask
    if signature.run_length > 1:
        if signature.amax_of(rows) >= grid.values(amax)[0]:
            return rows, tags
    elif (sizes == amax).any() or (signature.lanes == 1 and sizes[0, 0] > grid.top):
        return rows, tags
    anchor, (sign, place, between) = rows[:1].copy(), draws.below(np.array([2, 3, len(rows)]), 3)
    anchor[0, sizes[0].argmin()] = amax | sign * grid.sign  # a block that is not finite stays so
    if signature.run_length > 1:
        impulse = np.where(
            np.arange(signature.lanes) == between % signature.lanes, amax | sign * grid.sign, 0
        )
        anchor = grid.stored(untransformed(signature, impulse[None]))
    own = measured_tags(signature, {"input": anchor}, grid.values(amax)[0]) | tag_mask("global")
    at = (0, len(rows), between)[place]
    return np.insert(rows, at, anchor, axis=0), np.insert(tags, at, own)


def with_random(
    signature: Signature, operands: Arrays, amax: np.float32 | None, draws: Draws
) -> Iterator[Arrays]:
    """The operands once or, if the signature takes `random`, with each of its telling values."""
    if not signature.random_width:
        yield operands
        return
    nearest = signature.nearest
    y = cast_input(Batch(nearest, "", np.empty(0), np.empty(0), solve(nearest, operands, amax)).trace())
    for random in random_operands(y, signature.cast.format, signature.random_width, draws):
        yield operands | {"random": random.astype(signature.fields["random"].storage)}


@dataclass(frozen=True)
class Part:
    """A piece of the stream that needs no other. It can be pickled."""

    signature: Signature
    name: str
    smoke: bool
    seed: int
    maker: Maker = field(repr=False, compare=False)

    def batches(self, backend: Backend = REFERENCE) -> Iterator[Batch]:
        require_ieee_arithmetic()
        keep_heap()
        signature, made, draws = self.signature, 0, Draws(self.name, self.seed)
        for cases in self.maker(PartPlan(signature.nearest, self.smoke, draws)):
            for operands, tags in _split(signature, cases):
                amax = None
                if cases.amax is not None and not cases.holds_amax:
                    amax = Patterns(signature.float_dtype).values(cases.amax)[0]
                elif cases.amax is not None and signature.shares_amax:
                    rows, tags = _with_amax(signature, operands["input"], tags, cases.amax, draws)
                    operands["input"], amax = rows, signature.amax_of(rows)
                for given in with_random(signature, operands, amax, draws):
                    numbers = np.arange(made, made + len(tags), dtype=np.uint64)
                    made += len(tags)
                    data = solve(signature, given, amax, backend)
                    yield Batch(signature, self.name, numbers, tags, data, amax)


def _random_parts(signature: Signature, level: str, seed: int, numbers: Iterable[int]) -> Iterator[Part]:
    return (Part(signature, f"random-{n}", level == "smoke", seed, signature.op.random) for n in numbers)


def _random_count(signature: Signature, level: str) -> int:
    standard, exhaustive = signature.op.random_parts
    return {"smoke": min(standard, 1), "standard": standard}.get(level, exhaustive)


def parse_shard(text: str) -> tuple[int, int]:
    """K and N from "K/N", where K counts from 1."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InvalidValueError(f"a shard is K/N with K from 1 to N, such as 2/8, not {show(text)}")
    return int(match[1]), int(match[2])


def parts(
    signature: Signature,
    level: str = "standard",
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    stream: int = STREAM,
) -> list[Part]:
    """Directed parts, which ignore the seed, random ones, and those of later versions; or a shard."""
    check_choice("level", level, LEVELS)
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    require_ieee_arithmetic()

    def directed(makers: dict[str, Maker]) -> list[Part]:
        return [Part(signature, name, level == "smoke", 0, maker) for name, maker in makers.items()]

    found = directed(signature.op.directed(signature.nearest, level))
    found += _random_parts(signature, level, seed, range(_random_count(signature, level)))
    if check_integer("stream", stream, 1, STREAM) < signature.first_stream:
        raise InvalidValueError(
            f"stream {stream} has no vectors of {signature.describe()}; they begin with stream "
            f"{signature.first_stream}"
        )
    if stream >= 2:
        found += directed(signature.op.added_in_stream_2(signature.nearest, level))
    return found[shard[0] - 1 :: shard[1]]


def batches(
    signature: Signature,
    level: str = "standard",
    seed: int = 0,
    *,
    count: int | None = None,
    shard: tuple[int, int] = (1, 1),
    stream: int = STREAM,
    exclude: Sequence[str] = (),
    backend: Backend = REFERENCE,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Batch]:
    """The batches of `parts`, but for vectors with a tag to `exclude`.

    With `count` they are cut short, or continued at random, to that length.
    """
    listed, exclude = parts(signature, level, seed, shard, stream), check_tags(exclude)
    if count is None:
        return without_tags(_all(listed, backend, progress), exclude)
    numbers = itertools.count(_random_count(signature, level) + shard[0] - 1, shard[1])
    further = () if "random" in exclude else _random_parts(signature, "standard", seed, numbers)
    endless = (batch for part in itertools.chain(listed, further) for batch in part.batches(backend))
    return _first(without_tags(endless, exclude), check_integer("count", count, 1), progress)


def check_tags(tags: object) -> list[str]:
    if not isinstance(tags, Iterable):
        raise InvalidTypeError(f"the tags to exclude are a list of names, not {show(tags)}")
    return [check_choice("tag", tag, TAGS) for tag in ([tags] if isinstance(tags, str) else tags)]


def without_tags(stream: Iterable[Batch], exclude: Sequence[str]) -> Iterator[Batch]:
    """The vectors that have none of these tags. It ends if it meets no other for long."""
    in_vain = total = 0
    for batch in stream:
        kept = batch.take(~batch.tagged(*exclude)) if exclude else batch
        in_vain = 0 if len(kept) else in_vain + batch.name.startswith("random")
        total += len(kept)
        if in_vain > _PATIENCE:
            break
        if len(kept):
            yield kept
    if exclude and not total:
        raise InvalidValueError(f"there are no vectors left without the tags {', '.join(exclude)}")


def _all(listed: list[Part], backend: Backend, progress: Callable[[int, int], None]) -> Iterator[Batch]:
    for done, part in enumerate(listed, 1):
        yield from part.batches(backend)
        progress(done, len(listed))


def _first(stream: Iterator[Batch], count: int, progress: Callable[[int, int], None]) -> Iterator[Batch]:
    done = 0
    for whole in stream:
        yield (batch := whole.take(slice(count - done)))
        progress(done := done + len(batch), count)
        if done == count:
            return
    raise InvalidValueError(f"only {done} vectors lack the excluded tags, so there cannot be {count}")


def vectors_per_batch(signature: Signature, exclude: Sequence[str]) -> float:
    """About how many vectors a random batch holds, without those that have a tag to `exclude`."""
    found = (batch for part in _random_parts(signature, "standard", 0, range(4)) for batch in part.batches())
    sizes = [size for batch in found if (size := int(np.count_nonzero(~batch.tagged(*exclude))))]
    return float(np.mean(sizes or [1]))
