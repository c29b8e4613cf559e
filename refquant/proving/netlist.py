"""A design's gates and registers, read from the BLIF that Yosys writes. Anything else in it is refused."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ..errors import InvalidValueError, show
from .circuit import FALSE, Circuit, Word

# A flip-flop with an asynchronous reset: the clock's edge, the reset's level, and the value that it sets.
_RESET_CELL = re.compile(r"\$_DFF_([NP])([NP])([01])_")


@dataclass
class Netlist:
    """One cycle of a design. The inputs of `logic` are its ports, its `state` and its undefined values.

    clocks: each signal on whose rising edge a register changes, with the name of one such register.
    resets: likewise, each signal that resets a register asynchronously while it is true.
    """

    logic: Circuit = field(default_factory=Circuit)
    inputs: dict[str, Word] = field(default_factory=dict)
    outputs: dict[str, Word] = field(default_factory=dict)
    state: Word = field(default_factory=list)
    next_state: Word = field(default_factory=list)
    clocks: dict[int, str] = field(default_factory=dict)
    resets: dict[int, str] = field(default_factory=dict)

    def cycle(
        self, circuit: Circuit, inputs: Mapping[str, Word], state: Word | None = None
    ) -> tuple[dict[str, Word], Word]:
        """Build a cycle in `circuit`, and give its outputs and next state. What is not given is free."""
        given = {} if state is None else dict(zip(self.state, state, strict=True))
        for name, word in inputs.items():
            given |= zip(self.inputs[name], word, strict=True)
        copies = self.logic.copy_into(circuit, given)
        outputs = {name: [copies[bit] for bit in word] for name, word in self.outputs.items()}
        return outputs, [copies[bit] for bit in self.next_state]


class _Register(NamedTuple):
    """One bit, by the names of its nets. `reset` is asynchronous, acts at `level`, and sets `value`."""

    name: str
    data: str
    clock: str
    falling: bool
    reset: str = "$false"
    level: int = 1
    value: int = 0


class _Driver(NamedTuple):
    """`build` takes the literals of the nets that it `reads`, and gives those of the nets that it drives."""

    reads: list[str]
    build: Callable[[Word], dict[str, int]]


def _ports(pins: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The nets of each port. Yosys lists its bits from the lowest, whatever range it was declared with."""
    ports: dict[str, list[str]] = {}
    for pin, net in pins:
        ports.setdefault(re.sub(r"\[-?\d+\]$", "", pin), []).append(net)
    return ports


def _refusal(cell: str, net: str) -> InvalidValueError:
    if not cell.startswith("$") or cell.startswith("$paramod"):
        return InvalidValueError(f"{show(cell)} is a black box: give the source of that module")
    if cell == "$pow":
        return InvalidValueError("Yosys has no gates for `**`, but for unsigned powers of 2; use `*` or `<<`")
    if "LATCH" in cell:
        return InvalidValueError(f"{show(net)} is a latch, which a proof does not cover")
    if "DFF" in cell:
        return InvalidValueError(
            f"the register {show(net)} has an asynchronous load, or both a set and a reset, "
            "which a proof does not cover"
        )
    return InvalidValueError(f"the design has a {show(cell)} cell, which a proof does not cover")


class _ModuleReader:
    def __init__(self, text: str, submodule: Callable[[str], Netlist | None]) -> None:
        self.netlist, self.submodule = Netlist(), submodule
        self.logic = self.netlist.logic
        self.literals: dict[str, int] = {}
        self.drivers: dict[str, _Driver] = {}
        self.registers: list[_Register] = []
        self.ports: dict[str, list[str]] = {"inputs": [], "outputs": []}
        for statement in text.split("\n.")[1:]:
            head, *rows = statement.strip().split("\n")
            self._read(*head.split(), rows=rows)

    def _claim(self, net: str) -> str:
        if net in self.literals or net in self.drivers:
            raise InvalidValueError(f"{show(net)} has more than one driver")
        return net

    def _free(self, net: str) -> int:
        self.literals[self._claim(net)] = literal = self.logic.free(1)[0]
        return literal

    def _gate(self, net: str, reads: list[str], patterns: list[str]) -> None:
        """`net` is 1 where the nets that it reads match one of the patterns."""

        def build(bits: Word) -> dict[str, int]:
            literal = FALSE
            for pattern in patterns:
                terms = (bit ^ (due == "0") for bit, due in zip(bits, pattern, strict=True) if due != "-")
                literal = self.logic.either(literal, self.logic.all(terms))
            return {net: literal}

        self.drivers[self._claim(net)] = _Driver(reads, build)

    def _register(self, register: _Register) -> None:
        """While an asynchronous reset is active, it overrides both the stored bit and the next one."""
        name, level = register.name, register.level
        self.registers.append(register)
        self.netlist.state.append(self._free(f"{name} stored"))
        patterns = [f"{1 - level}1"] + [f"{level}-"] * register.value
        self._gate(name, [register.reset, f"{name} stored"], patterns)
        self._gate(f"{name} next", [register.reset, register.data], patterns)

    def _instance(self, module: Netlist, ports: dict[str, list[str]]) -> None:
        inputs = {name: nets for name, nets in ports.items() if name in module.inputs}
        outputs = {name: nets for name, nets in ports.items() if name not in inputs}

        def build(bits: Word) -> dict[str, int]:
            taken = iter(bits)
            found, _ = module.cycle(self.logic, {n: [next(taken) for _ in inputs[n]] for n in inputs})
            return {net: bit for n in outputs for net, bit in zip(outputs[n], found[n], strict=True)}

        driver = _Driver([net for nets in inputs.values() for net in nets], build)
        self.drivers |= {self._claim(net): driver for nets in outputs.values() for net in nets}

    def _cell(self, kind: str, pins: dict[str, str]) -> None:
        if kind == "$anyseq":
            for net in pins.values():
                self._free(net)
        elif match := _RESET_CELL.fullmatch(kind):
            reset = pins["R"], int(match[2] == "P"), int(match[3])
            self._register(_Register(pins["Q"], pins["D"], pins["C"], match[1] == "N", *reset))
        elif (module := self.submodule(kind)) and not module.state:
            self._instance(module, _ports(pins.items()))
        else:
            raise _refusal(kind, pins.get("Q", ""))

    def _read(self, keyword: str, *words: str, rows: list[str]) -> None:
        if keyword in self.ports:
            self.ports[keyword] += words
            for net in words if keyword == "inputs" else ():
                self._free(net)
        elif keyword == "names" and all(row.endswith("1") for row in rows):
            self._gate(words[-1], list(words[:-1]), [row[:-1].strip() for row in rows])
        elif keyword == "latch":
            if len(words) != 5 or words[2] not in ("re", "fe"):
                raise _refusal("$_DLATCH_", words[1])
            self._register(_Register(words[1], words[0], words[3], words[2] == "fe"))
        elif keyword == "subckt":
            self._cell(words[0], {pin: net for pin, _, net in (word.partition("=") for word in words[1:])})
        elif keyword != "end":
            raise InvalidValueError(f"cannot read {show(keyword)} in Yosys's netlist")

    def _known(self, net: str) -> int:
        """Each use of an x has a value of its own."""
        return self.logic.free(1)[0] if net == "$undef" else self.literals[net]

    def _literal(self, target: str) -> int:
        """A net's literal, after those of the nets that it reads. A net with no driver is free."""
        stack, started = [target], set()
        while stack:
            net = stack[-1]
            if net in self.literals:
                stack.pop()
            elif net not in self.drivers:
                self._free(net)
            elif net in started:
                reads, build = self.drivers[net]
                self.literals |= build(list(map(self._known, reads)))
            else:
                started.add(net)
                waiting = [each for each in self.drivers[net].reads if each not in self.literals]
                if started.intersection(waiting):
                    named = [each for each in reversed(stack) if each in started and "$" not in each]
                    raise InvalidValueError(f"{show([*named, net][0])} depends on a combinational loop")
                stack += waiting
        return self._known(target)

    def finish(self) -> Netlist:
        netlist = self.netlist
        inputs, outputs = (_ports(zip(nets, nets, strict=True)) for nets in self.ports.values())
        for name in inputs.keys() & outputs.keys():
            raise InvalidValueError(f"{show(name)} is an inout port, which a proof does not cover")
        netlist.inputs = {name: list(map(self._literal, nets)) for name, nets in inputs.items()}
        netlist.outputs = {name: list(map(self._literal, nets)) for name, nets in outputs.items()}
        for register in self.registers:
            netlist.next_state.append(self._literal(f"{register.name} next"))
            netlist.clocks.setdefault(self._literal(register.clock) ^ register.falling, register.name)
            netlist.resets.setdefault(self._literal(register.reset) ^ register.level ^ 1, register.name)
        return netlist


def read_blif(text: str) -> Netlist:
    """The first module, with any combinational ones that it instantiates."""
    texts = {module.split(maxsplit=1)[0]: module for module in text.split("\n.model ")[1:]}
    if not texts or not text.rstrip().endswith("\n.end"):
        raise InvalidValueError("Yosys wrote no whole netlist")

    @cache
    def module(name: str) -> Netlist | None:
        return _ModuleReader(texts[name], module).finish() if name in texts else None

    return _ModuleReader(next(iter(texts.values())), module).finish()
