"""Every way to write a design, and every slip in one of its lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ...floats import Array
from .designs import Design
from .formulas import COMPARISONS, OPERATORS, Formula, names_in, read, work_out, written

Line = tuple[str, Formula]
Program = tuple[Line, ...]
Known = Mapping[str, Any]

_UNUSUAL = 3  # the most lines of a program that are not the first way to write their name
_WAYS = 14  # the most ways to go on after one line
_SHARED = {"m": "the number of mantissa bits", "bias": "the bias"}
_MISTAKEN = {
    **{"<<": [">>"], ">>": ["<<"], "+": ["-"], "-": ["+"], "*": ["/"], "/": ["*"], "&": ["|"], "|": ["&"]},
    **{
        "min": ["max"],
        "max": ["min"],
        "rint": ["floor", "ceil"],
        "value_of": ["value_from_the_end"],
        "entry": ["entry_from_the_end"],
    },
    **{test: [other for other in COMPARISONS if other != test] for test in COMPARISONS},
}


def run(program: Program, known: Known) -> dict[str, Any]:
    """`known`, with the value of each line."""
    values = dict(known)
    for name, formula in program:
        values[name] = work_out(formula, values)
    return values


@dataclass(frozen=True, eq=False)
class Slip:
    """A program whose line at `place` has another formula. `rarity` is least for the commonest slips."""

    design: Design
    program: Program
    place: int
    formula: Formula
    rarity: float

    def result(self, known: Known) -> Array:
        lines = list(self.program)
        lines[self.place] = lines[self.place][0], self.formula
        return np.asarray(run(tuple(lines), known)[lines[-1][0]])

    def words(self, known: Known) -> str:
        numbers = _numbers(run(self.program, known))
        name, right = self.program[self.place]
        line = f"{_SHARED[name]} is" if name in _SHARED else f"{name} ="
        change = f"{line} {written(self.formula, numbers)}, not {written(right, numbers)}"
        return f"{self.design.words}, with one slip: {change}"


def _numbers(values: Known) -> dict[str, Any]:
    """Those that are the same for every input."""
    return {name: value for name, value in values.items() if not callable(value) and not np.ndim(value)}


@cache
def programs(design: Design) -> list[Program]:
    """The ways to write a design, the most usual first. Each has only the lines that its result needs."""
    ways: dict[str, list[Formula]] = {name: [f"format_{name}"] for name in _SHARED}
    for line in design.lines.split("\n"):
        if line:
            name, _, text = line.partition(" = ")
            ways.setdefault(name, []).append(read(text))
    found: list[tuple[int, Program, frozenset[str]]] = [(0, (), frozenset([list(ways)[-1]]))]
    for name in reversed(ways):
        found = [
            (unusual + (way > 0), ((name, formula), *lines), needed | names_in(formula))
            if name in needed
            else (unusual, lines, needed)
            for unusual, lines, needed in found
            for way, formula in enumerate(
                ways[name] if name in needed and unusual < _UNUSUAL else ways[name][:1]
            )
        ]
    return [lines for _, lines, _ in sorted(found, key=lambda entry: entry[0])]


def _other_numbers(value: float, parent: str) -> Iterator[tuple[Formula, float]]:
    if not np.isfinite(value):
        return
    yield from ((other, 1) for other in (value + 1, value - 1))
    half = value // 2 if isinstance(value, int) else value / 2
    yield from ((other, 2.2 if parent in ("<<", ">>") else 1.2) for other in (value * 2, half))
    if isinstance(value, int) and parent not in ("<<", ">>") and value > 0:
        yield from ((value ^ 1 << bit, 2) for bit in range(min(value.bit_length() + 1, 32)))


def edits(formula: Formula, numbers: Known, parent: str = "") -> Iterator[tuple[Formula, float]]:
    """A lost term, another number, operator or order of operands, or moved brackets, each with its rarity."""
    if names_in(formula) <= numbers.keys():
        yield from _other_numbers(np.asarray(work_out(formula, numbers)).item(), parent)
    elif parent in ("<<", ">>", "value_of", "entry", "ldexp"):
        yield from (((op, formula, 1), 1) for op in "+-")
    if not isinstance(formula, tuple):
        return
    op, *arguments = formula
    yield from (((other, *arguments), 1.5) for other in _MISTAKEN.get(op, ()))
    if op in ("-", "/", "//", "<<", ">>", "where"):
        yield (op, *arguments[:-2], arguments[-1], arguments[-2]), 2
    # Many slips only wipe out a term, and to say so is true of them all.
    if op in ("+", "|", "&", "where", "min", "max"):
        yield from ((kept, 0.5) for kept in arguments[-2:])
    if op in OPERATORS:
        left, right = arguments
        if isinstance(left, tuple) and left[0] in OPERATORS:
            yield (left[0], left[1], (op, left[2], right)), 1.8
        if isinstance(right, tuple) and right[0] in OPERATORS:
            yield (right[0], (op, left, right[1]), right[2]), 1.8
    for index, argument in enumerate(arguments):
        for changed, rarity in edits(argument, numbers, op):
            yield (op, *arguments[:index], changed, *arguments[index + 1 :]), rarity


def _distinct(found: Iterator[tuple[Formula, float]]) -> tuple[tuple[Formula, float], ...]:
    return tuple(dict(sorted(found, key=lambda pair: -pair[1])).items())


def _after(program: Program, place: int) -> Program:
    """The lines that depend on the one at `place`."""
    changed, lines = {program[place][0]}, []
    for name, formula in program[place + 1 :]:
        if changed & names_in(formula):
            changed.add(name)
            lines.append((name, formula))
    return tuple(lines)


@dataclass(frozen=True, eq=False)
class Site:
    """A line of a program, with the formulas that slips make of it and the rarity of each."""

    design: Design
    program: Program
    place: int
    edits: tuple[tuple[Formula, float], ...]
    rank: int

    def slip(self, number: int) -> Slip:
        formula, rarity = self.edits[number]
        return Slip(self.design, self.program, self.place, formula, rarity + self.rank / 100)


def _branches(program: Program, place: int) -> Program:
    """The lines that a `where` chooses between. Two ways to write one may differ where it is not chosen."""
    formula = program[place][1]
    named = formula[2:] if isinstance(formula, tuple) and formula[0] == "where" else ()
    return tuple(line for line in program[:place] if line[0] in named)


def sites(designs: Sequence[Design], known: Known, is_right: Callable[[Design, Array], bool]) -> list[Site]:
    """The lines of the programs that are right on `known`, each with a few ways to go on after it."""
    found, seen, counts = [], set(), Counter[tuple[str, Line]]()
    made: dict[object, tuple[tuple[Formula, float], ...]] = {}
    for design in designs:
        for program in programs(design):
            keys = {
                place: ((design.words, line, _branches(program, place)), _after(program, place))
                for place, line in enumerate(program)
                if counts[design.words, line] < _WAYS
            }
            if not (fresh := [place for place, key in keys.items() if key not in seen]):
                continue
            values = run(program, known)
            for place in fresh if is_right(design, np.asarray(values[program[-1][0]])) else ():
                line, key = program[place], keys[place][0]
                if key not in made:
                    made[key] = _distinct(edits(line[1], _numbers(values)))
                found.append(Site(design, program, place, made[key], counts[design.words, line]))
                seen.add(keys[place])
                counts[design.words, line] += 1
    return [site for site in found if site.edits]


def results(everywhere: Sequence[Site], known: Known, size: int) -> Iterator[tuple[Site, Array]]:
    """For each site, a row for each slip with the results of `size` inputs."""
    right: dict[int, dict[str, Any]] = {}
    stacks: dict[int, Array] = {}
    for site in everywhere:
        if id(site.program) not in right:
            right[id(site.program)] = run(site.program, known)
        values = right[id(site.program)]
        if id(site.edits) not in stacks:  # the ways to write a name have the same value, so this is shared
            rows = [work_out(formula, values) for formula, _ in site.edits]
            stacks[id(site.edits)] = np.stack(np.broadcast_arrays(np.zeros(size), *rows)[1:])
        slipped = values | {site.program[site.place][0]: stacks[id(site.edits)]}
        yield site, run(_after(site.program, site.place), slipped)[site.program[-1][0]]
