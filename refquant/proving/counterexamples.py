"""A solver's solution as a vector, which counts only once the numpy reference confirms it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..compare.verdicts import Rules, judge
from ..errors import RefquantError
from ..floats import Arrays
from ..golden.added import added_batch
from ..golden.hex import parse_digits
from ..vectors.batch import Batch
from ..vectors.signature import Field
from .circuit import Cone, Word
from .programs import NoAnswer
from .runs import VALID, Run


@dataclass(frozen=True)
class Counterexample:
    """vector: the operands with the reference's results, but for the check `valid`. actual: the unit's.

    cycles: every input port in each cycle, if the operands alone do not force the failure; else empty.
    start: the cycle of the operands. resets: the first cycles, in which the unit was reset.
    needs_state, needs_undefined, needs_free: the failure may depend on the registers' first values, on an x,
    or on an input that has no role.
    ignores_operands: no path leads from the vector's operands to the results.
    """

    vector: Batch | None
    actual: Arrays
    cycles: list[dict[str, str]]
    start: int
    resets: int
    needs_state: bool
    needs_undefined: bool
    needs_free: bool
    ignores_operands: bool


def _without(values: Mapping[int, int], literals: Word) -> dict[int, int]:
    dropped = set(literals)
    return {literal: value for literal, value in values.items() if literal not in dropped}


def needs_state(run: Run, cone: Cone, values: Mapping[int, int]) -> bool:
    """Whether the failure may depend on what the registers held at first."""
    return not cone.is_forced_by(_without(values, run.first_state))


def confirm(run: Run, check: str, values: Mapping[int, int], rules: Rules) -> Counterexample:
    """The vector in a solution of one of the run's goals."""
    signature, circuit, reverse = run.problem.signature, run.circuit, run.problem.reverse_lanes
    values = dict.fromkeys(circuit.inputs, 0) | dict(values)
    table = circuit.simulate(values)

    def digits(word: Word) -> str:
        return f"{sum(table[bit] << place for place, bit in enumerate(word)):0{-(-len(word) // 4)}X}"

    def lanes(fields: tuple[Field, ...], words: Mapping[str, Word]) -> Arrays:
        found = {each.name: parse_digits(digits(words[each.name]).encode(), each).patterns for each in fields}
        return {name: patterns[:, ::-1].copy() if reverse else patterns for name, patterns in found.items()}

    operands, actual = lanes(signature.operands, run.operands), lanes(signature.results, run.results)
    try:
        # The check of `valid` may fail where there is no vector, and the operands are anything.
        vector = None if check == VALID else added_batch(signature, operands)
    except RefquantError as error:
        raise NoAnswer(f"it fails on operands that the reference refuses: {error}") from None
    if vector and not rules.failing[judge(vector, actual, {}, rules).verdicts].all():
        words = " ".join(map(digits, run.operands.values()))
        raise NoAnswer(f"the checker and the numpy reference disagree, which is a fault in refquant: {words}")

    failure = circuit.cone(run.failures[check])
    own = [run.valid, *(bit for word in run.operands.values() for bit in word)]
    driven = [bit & ~1 for inputs in run.cycles for word in inputs.values() for bit in word]
    free = [bit for inputs in run.cycles for name in run.problem.free_inputs for bit in inputs[name]]
    undefined = list(_without(values, [*driven, *run.first_state]))
    alone = vector and failure.is_forced_by({bit: values[bit] for bit in [*own, *undefined] if bit in values})
    clock = run.problem.interface.clock
    cycles = [{name: digits(word) for name, word in inputs.items() if name != clock} for inputs in run.cycles]
    return Counterexample(
        vector,
        actual,
        [] if alone else cycles,
        run.start,
        run.resets,
        needs_state(run, failure, values),
        not failure.is_forced_by(_without(values, undefined)),
        bool(free) and not failure.is_forced_by(_without(values, free)),
        run.ignores_operands,
    )
