"""The stream of vectors for a subject, a level and a seed. Its parts can be made in any order or place."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..backend import Backend
from ..errors import InvalidValueError, check_choice, check_integer, show
from ..floats import Array, require_ieee_arithmetic
from ..reference.tensors import tensor_amax
from ..tiling import keep_heap
from . import block_cases
from .batch import REFERENCE, Batch, solve
from .cases import BATCH_ELEMENTS, LEVELS, Cases, Maker, Plan
from .draws import Draws
from .operations import dequantize as code_cases
from .operations import dot as dot_cases
from .operations import encode as cast_cases
from .patterns import Patterns
from .signature import Subject
from .tagging import measured_tags
from .tags import tag_mask

# For each op: its directed parts, its random part, and how many of those `standard` has.
_MAKERS: dict[str, tuple[Callable[[Subject, str], dict[str, Maker]], Maker, int]] = {
    "encode": (cast_cases.encode_makers, cast_cases.random_inputs, 1),
    "decode": (cast_cases.decode_makers, cast_cases.random_codes, 0),
    "quantize": (block_cases.quantize_makers, block_cases.random_blocks, 2),
    "dequantize": (code_cases.dequantize_makers, code_cases.random_blocks, 2),
    "dot": (dot_cases.dot_makers, dot_cases.random_dots, 2),
}
_EXHAUSTIVE_RANDOM_PARTS = 256


def _kinds(tags: Array) -> Array:
    """0 for an ordinary vector, 1 near an end of the range, 2 with an infinity and 3 with a NaN."""
    kinds: Array = (tags & tag_mask("range-end") != 0).astype(np.uint8)
    kinds[tags & tag_mask("infinity") != 0] = 2
    kinds[tags & tag_mask("nan") != 0] = 3
    return kinds


def _split(subject: Subject, cases: Cases) -> Iterator[tuple[dict[str, Array], Array]]:
    """Operands and tags in bounded groups of one kind, since in some libraries a NaN spoils a tensor."""
    operands = {
        name: array.astype(subject.fields[name].storage, copy=False) for name, array in cases.operands.items()
    }
    if not len(next(iter(operands.values()))):
        return
    shared = cases.amax is not None and subject.stacks
    amax = Patterns(subject.float_dtype).values(cases.amax)[0] if shared else None
    tags = measured_tags(subject, operands, amax) | tag_mask(*cases.tags)
    kinds, size = _kinds(tags), BATCH_ELEMENTS // subject.lanes
    for kind in range(4):
        rows = np.flatnonzero(kinds == kind)
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            yield {name: array[chosen] for name, array in operands.items()}, tags[chosen]


def _with_amax(subject: Subject, rows: Array, tags: Array, amax: int, draws: Draws) -> tuple[Array, Array]:
    """Blocks as a tensor that holds A. If none has it, a copy of one gets it: first, last or between."""
    grid = Patterns(subject.float_dtype)
    sizes = rows & grid.mask
    if (sizes == amax).any() or (subject.lanes == 1 and sizes[0, 0] > grid.top):
        return rows, tags
    anchor, (sign, place, between) = rows[:1].copy(), draws.below(np.array([2, 3, len(rows)]), 3)
    anchor[0, sizes[0].argmin()] = amax | sign * grid.sign  # a block that is not finite stays so
    own = measured_tags(subject, {"input": anchor}, grid.values(amax)[0]) | tag_mask("global")
    at = (0, len(rows), between)[place]
    return np.insert(rows, at, anchor, axis=0), np.insert(tags, at, own)


@dataclass(frozen=True)
class Part:
    """A piece of the stream that needs no other. It can be pickled."""

    subject: Subject
    name: str
    smoke: bool
    seed: int
    maker: Maker = field(repr=False, compare=False)

    def batches(self, backend: Backend = REFERENCE) -> Iterator[Batch]:
        require_ieee_arithmetic()
        keep_heap()
        subject, made, draws = self.subject, 0, Draws(self.name, self.seed)
        for cases in self.maker(Plan(subject, self.smoke, draws)):
            for operands, tags in _split(subject, cases):
                amax = None
                if cases.amax is not None and subject.stacks:
                    operands["input"], tags = _with_amax(subject, operands["input"], tags, cases.amax, draws)
                    amax = tensor_amax(operands["input"].view(subject.float_dtype))
                numbers = np.arange(made, made + len(tags), dtype=np.uint64)
                made += len(tags)
                yield Batch(
                    subject, self.name, numbers, tags, solve(subject, operands, backend=backend), amax
                )


def _random_parts(subject: Subject, level: str, seed: int, numbers: Iterable[int]) -> Iterator[Part]:
    return (Part(subject, f"random-{n}", level == "smoke", seed, _MAKERS[subject.op][1]) for n in numbers)


def _random_count(subject: Subject, level: str) -> int:
    standard = _MAKERS[subject.op][2]
    if level == "exhaustive":
        return 0 if subject.op in ("encode", "decode") else _EXHAUSTIVE_RANDOM_PARTS
    return min(standard, 1) if level == "smoke" else standard


def parse_shard(text: str) -> tuple[int, int]:
    """K and N from "K/N", where K counts from 1."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InvalidValueError(f"a shard is K/N with K from 1 to N, such as 2/8, not {show(text)}")
    return int(match[1]), int(match[2])


def parts(
    subject: Subject, level: str = "standard", seed: int = 0, shard: tuple[int, int] = (1, 1)
) -> list[Part]:
    """The directed parts, which are the same for every seed, then the random ones; or shard K of N."""
    check_choice("level", level, LEVELS)
    seed = check_integer("seed", seed, 0, 2**63 - 1)
    require_ieee_arithmetic()
    makers = _MAKERS[subject.op][0](subject, level)
    found = [Part(subject, name, level == "smoke", 0, maker) for name, maker in makers.items()]
    found += _random_parts(subject, level, seed, range(_random_count(subject, level)))
    return found[shard[0] - 1 :: shard[1]]


def batches(
    subject: Subject,
    level: str = "standard",
    seed: int = 0,
    *,
    count: int | None = None,
    shard: tuple[int, int] = (1, 1),
    backend: Backend = REFERENCE,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Batch]:
    """The batches of `parts`. With `count` they are cut short, or continued at random, to that length."""
    listed = parts(subject, level, seed, shard)
    if count is None:
        return _all(listed, backend, progress)
    numbers = itertools.count(_random_count(subject, level) + shard[0] - 1, shard[1])
    endless = itertools.chain(listed, _random_parts(subject, "standard", seed, numbers))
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
