"""The stream of vectors for a signature, a level and a seed. Its parts can be made in any order or place."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..backend import Backend
from ..errors import InvalidValueError, check_choice, check_integer, show
from ..floats import Array, Arrays, require_ieee_arithmetic
from ..reference.tensors import tensor_amax
from ..tiling import keep_heap
from .batch import REFERENCE, Batch, solve
from .cases import BATCH_ELEMENTS, LEVELS, Cases, Maker, PartPlan, measured_tags
from .draws import Draws
from .patterns import Patterns
from .signature import Signature
from .tags import tag_mask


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
    shared = cases.amax is not None and signature.stacks
    amax = Patterns(signature.float_dtype).values(cases.amax)[0] if shared else None
    tags = measured_tags(signature, operands, amax) | tag_mask(*cases.tags)
    kinds, size = _kinds(tags), BATCH_ELEMENTS // signature.lanes
    for kind in range(4):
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
    if (sizes == amax).any() or (signature.lanes == 1 and sizes[0, 0] > grid.top):
        return rows, tags
    anchor, (sign, place, between) = rows[:1].copy(), draws.below(np.array([2, 3, len(rows)]), 3)
    anchor[0, sizes[0].argmin()] = amax | sign * grid.sign  # a block that is not finite stays so
    own = measured_tags(signature, {"input": anchor}, grid.values(amax)[0]) | tag_mask("global")
    at = (0, len(rows), between)[place]
    return np.insert(rows, at, anchor, axis=0), np.insert(tags, at, own)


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
        for cases in self.maker(PartPlan(signature, self.smoke, draws)):
            for operands, tags in _split(signature, cases):
                amax = None
                if cases.amax is not None and signature.stacks:
                    operands["input"], tags = _with_amax(
                        signature, operands["input"], tags, cases.amax, draws
                    )
                    amax = tensor_amax(operands["input"].view(signature.float_dtype))
                numbers = np.arange(made, made + len(tags), dtype=np.uint64)
                made += len(tags)
                yield Batch(
                    signature, self.name, numbers, tags, solve(signature, operands, backend=backend), amax
                )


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
    signature: Signature, level: str = "standard", seed: int = 0, shard: tuple[int, int] = (1, 1)
) -> list[Part]:
    """The directed parts, which are the same for every seed, then the random ones; or shard K of N."""
    check_choice("level", level, LEVELS)
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    require_ieee_arithmetic()
    makers = signature.op.directed(signature, level)
    found = [Part(signature, name, level == "smoke", 0, maker) for name, maker in makers.items()]
    found += _random_parts(signature, level, seed, range(_random_count(signature, level)))
    return found[shard[0] - 1 :: shard[1]]


def batches(
    signature: Signature,
    level: str = "standard",
    seed: int = 0,
    *,
    count: int | None = None,
    shard: tuple[int, int] = (1, 1),
    backend: Backend = REFERENCE,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Batch]:
    """The batches of `parts`. With `count` they are cut short, or continued at random, to that length."""
    listed = parts(signature, level, seed, shard)
    if count is None:
        return _all(listed, backend, progress)
    numbers = itertools.count(_random_count(signature, level) + shard[0] - 1, shard[1])
    endless = itertools.chain(listed, _random_parts(signature, "standard", seed, numbers))
    stream = (batch for part in endless for batch in part.batches(backend))
    return _first(stream, check_integer("count", count, 1), progress)


def _all(listed: list[Part], backend: Backend, progress: Callable[[int, int], None]) -> Iterator[Batch]:
    for done, part in enumerate(listed, 1):
        yield from part.batches(backend)
        progress(done, len(listed))


def _first(stream: Iterator[Batch], count: int, progress: Callable[[int, int], None]) -> Iterator[Batch]:
    done = 0
    while done < count:
        batch = next(stream).take(slice(count - done))
        done += len(batch)
        yield batch
        progress(done, count)
