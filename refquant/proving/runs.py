"""A unit over several cycles, with its registers kept, and the checker on one vector of that run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..vectors.signature import Field, Signature
from .circuit import FALSE, TRUE, Circuit, Word, constant
from .interface import Interface
from .netlist import Netlist

VALID = "valid"


def check_name(field: Field, lane: int) -> str:
    return field.name + f":{lane}" * (field.lanes > 1)


def check_names(signature: Signature, interface: Interface) -> list[str]:
    """Those of a block first, since the lanes are checked under its scale."""
    fields = sorted(signature.results, key=lambda field: field.per == "element")
    lanes = [check_name(field, lane) for field in fields for lane in range(field.lanes)]
    return [VALID] * bool(interface.out_valid) + lanes


@dataclass(frozen=True)
class Problem:
    """checker: rq_checks. assumptions: a design whose output `holds` says whether operands are allowed."""

    signature: Signature
    interface: Interface
    unit: Netlist
    checker: Netlist
    assumptions: Netlist
    reverse_lanes: bool

    @property
    def free_inputs(self) -> list[str]:
        """The unit's inputs that have no role."""
        named = self.interface.named(self.signature)
        return [name for name in self.unit.inputs if name not in named]

    def allows(self, circuit: Circuit, operands: Mapping[str, Word]) -> int:
        outputs, _ = self.assumptions.cycle(circuit, {f"i_{name}": word for name, word in operands.items()})
        return circuit.all(outputs["holds"])

    def failures(
        self, circuit: Circuit, operands: Mapping[str, Word], results: Mapping[str, Word]
    ) -> dict[str, int]:
        """For each of the checker's checks, whether it fails."""
        ports = {f"i_{name}": word for name, word in operands.items()}
        outputs, _ = self.checker.cycle(
            circuit, ports | {f"o_{name}": word for name, word in results.items()}
        )
        return {
            check_name(field, lane): outputs[f"{field.name}_ok"][lane] ^ 1
            for field in self.signature.results
            for lane in range(field.lanes)
        }


class Run:
    """The registers start with any values, and every cycle has inputs of its own.

    The run has `resets` cycles of reset, then `lead` cycles in which reset is free, and then the cycles from
    the checked vector's operands to its results, with no reset.

    failures: for each check, whether it fails. goals: whether it does so while every valid vector of the run
    meets the assumptions.
    """

    def __init__(self, problem: Problem, resets: int = 0, lead: int = 0) -> None:
        self.problem, self.circuit = problem, Circuit()
        self.resets, self.start = resets, resets + lead
        interface, circuit = problem.interface, self.circuit
        self.first_state = state = circuit.free(len(problem.unit.state))
        in_reset = [TRUE] * resets + circuit.free(lead) + [FALSE] * (interface.latency + 1)
        self.cycles = [self._inputs(reset) for reset in in_reset]
        for inputs in self.cycles:
            self.outputs, state = problem.unit.cycle(circuit, inputs, state)
        self.operands = self._operands(self.cycles[self.start])
        self.results = {each.name: self.outputs[interface.result(each)] for each in problem.signature.results}
        self.valid = self._valid(self.cycles[self.start])
        self.failures = self._failures()
        self.goals = self._goals()

    @cached_property
    def ignores_operands(self) -> bool:
        """Whether no path leads from the checked vector's operands to its results."""
        read = self.circuit.nodes_under(bit for word in self.results.values() for bit in word)
        return read.isdisjoint(bit >> 1 for word in self.operands.values() for bit in word)

    def _inputs(self, reset: int) -> dict[str, Word]:
        interface, ports = self.problem.interface, self.problem.unit.inputs
        given = {name: constant(value, len(ports[name])) for name, value in interface.ties.items()}
        if interface.reset_port:
            given[interface.reset_port] = [reset ^ bool(interface.reset_n)]
        return {name: given.get(name) or self.circuit.free(len(word)) for name, word in ports.items()}

    def _operands(self, inputs: Mapping[str, Word]) -> dict[str, Word]:
        return {
            each.name: inputs[self.problem.interface.operand(each)]
            for each in self.problem.signature.operands
        }

    def _valid(self, inputs: Mapping[str, Word]) -> int:
        return inputs[name][0] if (name := self.problem.interface.in_valid) else TRUE

    def _failures(self) -> dict[str, int]:
        circuit, out_valid = self.circuit, self.problem.interface.out_valid
        found = self.problem.failures(circuit, self.operands, self.results)
        failures = {name: circuit.both(self.valid, fails) for name, fails in found.items()}
        if out_valid:
            (out,) = self.outputs[out_valid]
            failures[VALID] = circuit.both(circuit.either(self.valid, out), circuit.both(self.valid, out) ^ 1)
        return failures

    def _goals(self) -> dict[str, int]:
        circuit = self.circuit
        assumed = circuit.all(
            circuit.either(self._valid(inputs) ^ 1, self.problem.allows(circuit, self._operands(inputs)))
            for inputs in self.cycles
        )
        return {name: circuit.both(assumed, fails) for name, fails in self.failures.items()}
