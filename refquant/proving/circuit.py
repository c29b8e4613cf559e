"""Combinational logic as AND gates and inverters, which is what ABC takes.

A signal is a literal, as in the AIGER format: twice the number of its node, plus 1 if it is inverted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

FALSE, TRUE = 0, 1

Word: TypeAlias = list[int]  # literals, the lowest bit first


def constant(value: int, width: int) -> Word:
    return [value >> bit & 1 for bit in range(width)]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


class Circuit:
    """Node 0 is FALSE. Every other node is an input, or a gate that reads earlier nodes."""

    def __init__(self) -> None:
        self.inputs: Word = []
        self.gates: dict[tuple[int, int], int] = {}  # from its two operands to its literal, oldest first
        self._operands: list[tuple[int, ...]] = [()]  # of each node

    def _next_literal(self) -> int:
        return 2 * len(self._operands)

    def free(self, width: int) -> Word:
        """New inputs, which a solver may set as it likes."""
        first = self._next_literal()
        word = list(range(first, first + 2 * width, 2))
        self.inputs += word
        self._operands += [()] * width
        return word

    def both(self, a: int, b: int) -> int:
        if a < b:
            a, b = b, a
        if b == FALSE or a == b ^ 1:
            return FALSE
        if b in (TRUE, a):
            return a
        if (gate := (a, b)) not in self.gates:
            self.gates[gate] = self._next_literal()
            self._operands.append(gate)
        return self.gates[gate]

    def either(self, a: int, b: int) -> int:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def all(self, literals: Iterable[int]) -> int:
        return reduce(self.both, literals, TRUE)

    def _table(self, values: Mapping[int, int], ones: int) -> list[int]:
        table = [0] * self._next_literal()
        table[TRUE] = ones
        for literal in self.inputs:
            table[literal], table[literal + 1] = values[literal], values[literal] ^ ones
        return table

    def copy_into(self, other: "Circuit", given: Mapping[int, int]) -> list[int]:
        """For each literal here, its copy in `other`. Inputs that are not `given` are free there."""
        missing = [literal for literal in self.inputs if literal not in given]
        copies = self._table(dict(zip(missing, other.free(len(missing)), strict=True)) | dict(given), TRUE)
        for (a, b), literal in self.gates.items():
            copies[literal] = copy = other.both(copies[a], copies[b])
            copies[literal + 1] = copy ^ 1
        return copies

    def simulate(self, values: Mapping[int, int], patterns: int = 1) -> list[int]:
        """The value of each literal, given that of each input. Each has a bit for each of the patterns."""
        ones = 2**patterns - 1
        table = self._table(values, ones)
        for (a, b), literal in self.gates.items():
            table[literal] = value = table[a] & table[b]
            table[literal + 1] = value ^ ones
        return table

    def nodes_under(self, literals: Iterable[int]) -> set[int]:
        """The nodes that they depend on, their own included."""
        seen, waiting = set(), [literal >> 1 for literal in literals]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += [literal >> 1 for literal in self._operands[node]]
        return seen - {0}

    def cone(self, goal: int) -> "Cone":
        """The logic that `goal` depends on."""
        nodes = sorted(self.nodes_under([goal]))
        inputs = [2 * node for node in nodes if not self._operands[node]]
        part = Circuit()
        copies = {FALSE: FALSE} | dict(zip(inputs, part.free(len(inputs)), strict=True))
        for node in nodes:
            if gate := self._operands[node]:
                copies[2 * node] = part.both(*(copies[literal & ~1] ^ literal & 1 for literal in gate))
        return Cone(part, inputs, copies[goal & ~1] ^ goal & 1)


@dataclass(frozen=True)
class Cone:
    """A part of a circuit, whose inputs come before its gates. `inputs` are their literals in the whole."""

    logic: Circuit
    inputs: Word
    goal: int

    def is_forced_by(self, values: Mapping[int, int]) -> bool:
        """Whether these values of some inputs of the whole plainly make the goal true, whatever the rest."""
        pairs = zip(self.logic.inputs, self.inputs, strict=True)
        given = {here: values[there] for here, there in pairs if there in values}
        return self.logic.copy_into(Circuit(), given)[self.goal] == TRUE

    def aiger(self) -> bytes:
        """A binary AIGER file, with the goal as its one output."""
        inputs, gates = len(self.inputs), self.logic.gates
        head = f"aig {inputs + len(gates)} {inputs} 0 1 {len(gates)}\n{self.goal}\n"
        return head.encode() + b"".join(_varint(out - a) + _varint(a - b) for (a, b), out in gates.items())
