"""How a unit's ports carry a signature's fields, and the checks that the unit is as the user says."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..errors import InvalidValueError, check_choice, check_integer, show, unknown_name
from ..vectors.signature import Field, Signature
from .circuit import FALSE, TRUE, Word
from .netlist import Netlist

MAX_LATENCY = 256


@dataclass(frozen=True)
class Interface:
    """ports: the unit's name for each field, where it is not that of model.sv. ties: constant inputs."""

    ports: Mapping[str, str] = field(default_factory=dict)
    latency: int = 0
    clock: str | None = None
    reset: str | None = None
    reset_n: str | None = None
    in_valid: str | None = None
    out_valid: str | None = None
    ties: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_integer("--latency", self.latency, 0, MAX_LATENCY)
        if self.reset and self.reset_n:
            raise InvalidValueError("give --reset or --reset-n, and hold any other reset with --tie")
        if self.out_valid and not self.in_valid:
            raise InvalidValueError("--out-valid is compared with --in-valid, so give that too")

    @property
    def reset_port(self) -> str | None:
        return self.reset or self.reset_n

    @property
    def steady(self) -> dict[str, int]:
        """The inputs that keep one value from a vector's operands to its results."""
        return {**self.ties, **({self.reset_port: int(bool(self.reset_n))} if self.reset_port else {})}

    def operand(self, field: Field) -> str:
        return self.ports.get(field.name, f"i_{field.name}")

    def result(self, field: Field) -> str:
        return self.ports.get(field.name, f"o_{field.name}")

    def check_names(self, signature: Signature) -> None:
        """Refuse what is wrong whatever the unit is. One port in two roles would hide an assumption."""
        for name in self.ports:
            check_choice("field", name, [each.name for each in (*signature.operands, *signature.results)])
        for name, count in Counter(self.named(signature)).items():
            if count > 1:
                raise InvalidValueError(f"the port {show(name)} is given {count} roles")

    def named(self, signature: Signature) -> list[str]:
        """Every port that has a role."""
        controls = filter(None, (self.clock, self.reset_port, self.in_valid, self.out_valid))
        fields = *map(self.operand, signature.operands), *map(self.result, signature.results)
        return [*fields, *controls, *self.ties]

    def check(self, signature: Signature, unit: Netlist) -> None:
        for each in signature.operands:
            _check_port(unit, "input", self.operand(each), each.width, f"--port {each.name}=NAME")
        for each in signature.results:
            _check_port(unit, "output", self.result(each), each.width, f"--port {each.name}=NAME")
        for name in filter(None, (self.clock, self.reset_port, self.in_valid)):
            _check_port(unit, "input", name, 1)
        if self.out_valid:
            _check_port(unit, "output", self.out_valid, 1)
        for name, value in self.ties.items():
            check_integer(f"the value of {name}", value, 0, 2 ** len(_port(unit, "input", name)) - 1)
        self._check_clock(unit)
        self._check_resets(unit)

    def _check_resets(self, unit: Netlist) -> None:
        held = {FALSE: 0}
        for name, value in self.steady.items():
            held |= {bit: value >> place & 1 for place, bit in enumerate(unit.inputs[name])}
        for signal, register in unit.resets.items():
            if signal & ~1 not in held:
                raise InvalidValueError(
                    f"the register {show(register)} has an asynchronous reset, which must come straight from "
                    "the port that --reset, --reset-n or --tie names"
                )
            if signal > TRUE and held[signal & ~1] != signal & 1:
                raise InvalidValueError(
                    f"the register {show(register)} would be held in reset; --reset is for a reset that is "
                    "active high, --reset-n for one that is active low, and --tie needs the inactive value"
                )

    def _check_clock(self, unit: Netlist) -> None:
        if self.latency and not unit.state:
            raise InvalidValueError(f"the unit has no registers, so its latency is 0 and not {self.latency}")
        if unit.state and not self.clock:
            raise InvalidValueError("the unit has registers, so give its --clock, and its --latency")
        for signal, register in unit.clocks.items():
            if [signal & ~1] != unit.inputs[self.clock or ""]:
                raise InvalidValueError(
                    f"the register {show(register)} is not clocked by {show(self.clock)}; "
                    "a proof covers one clock, with no gate in it"
                )
        if len(unit.clocks) > 1:
            names = " and ".join(map(show, unit.clocks.values()))
            raise InvalidValueError(f"the registers {names} use opposite edges; a proof covers one edge")


def _port(unit: Netlist, kind: str, name: str, option: str = "") -> Word:
    ports = unit.inputs if kind == "input" else unit.outputs
    if name not in ports:
        error = unknown_name(f"{kind} port", name, ports)
        raise InvalidValueError(f"{error} ({option})") if option else error
    return ports[name]


def _check_port(unit: Netlist, kind: str, name: str, width: int, option: str = "") -> None:
    if (found := len(_port(unit, kind, name, option))) != width:
        raise InvalidValueError(f"the {kind} port {show(name)} has a width of {found}, and must have {width}")
