"""A proof in words: what it assumed, each check's verdict, and a counterexample with its account."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from ..errors import RefquantError, printable
from ..explain.decoding import explain_decoding
from ..explain.narration import explain
from ..explain.products import explain_vector
from ..golden.hex import format_lines, hex_strings
from ..golden.sv_checker import domain
from ..vectors.batch import Batch
from ..vectors.products.signature import DotSignature
from .counterexamples import Counterexample
from .proof import Proof, Status


def _assumed(proof: Proof) -> Iterator[str]:
    problem, interface = proof.problem, proof.problem.interface
    yield from domain(problem.signature)
    yield from proof.assumptions
    yield from (f"{name} is always {value}" for name, value in interface.ties.items())
    if interface.reset_port:
        level = 1 if interface.reset_n else 0
        yield f"{interface.reset_port} is {level} from a vector's operands to its results"
    yield from (f"--accept {kind}, under {proof.rules.standard}" for kind in proof.rules.accept)


def _scope(proof: Proof) -> Iterator[str]:
    problem, unit = proof.problem, proof.problem.unit
    lanes = problem.signature.lanes
    yield f"{proof.top} against {problem.signature.describe()}, {lanes} lane{'s' * (lanes > 1)}"
    if unit.state:
        yield f"Latency {problem.interface.latency}, from any state of its {len(unit.state)} register bits"
    yield from (f"Assumed: {text}" for text in _assumed(proof))
    named = problem.interface.named(problem.signature)
    if free := problem.free_inputs:
        yield f"Free in every cycle: {', '.join(free)}"
    if others := [name for name in unit.outputs if name not in named]:
        yield f"Not checked: {', '.join(others)}"
    if proof.dropped:
        yield "Not assumed: the design's own assume statements"


def _verdicts(proof: Proof) -> Iterator[str]:
    """Lanes in a row with the same verdict share a line."""

    def kind(name: str) -> tuple[str, str, str]:
        return name.partition(":")[0], proof.answers[name].status, proof.answers[name].reason

    for (_, status, reason), group in itertools.groupby(proof.answers, kind):
        first, *rest = group
        yield f"{status:<11}{' to '.join([first, *rest[-1:]])}" + f" ({reason})" * bool(reason)


def _account(vector: Batch, lane: int | None) -> list[str]:
    """What `refquant explain` says, without the other lanes."""
    signature = vector.signature
    if isinstance(signature, DotSignature):
        return explain_vector(signature, vector.data)
    if "input" not in vector.data:
        return explain_decoding(signature.describe(), vector.trace(), lane or 0)
    words = {each.name: hex_strings(vector.data[each.name], each)[0] for each in signature.operands}
    options: dict[str, Any] = {"global_scale": f"0x{words['global']}"} if "global" in words else {}
    if "tensor_amax" in words:
        if vector.trace(g=None)["g"] != vector.typed("global")[0, 0]:
            raise RefquantError("its g does not follow from its A")
        options = {"amax": f"0x{words['tensor_amax']}"}
    if signature.is_cast:
        cast = signature.cast
        options = {"rounding": cast.rounding, "saturate": cast.saturate, "nan": cast.nan}
    scheme = signature.cast.format if signature.is_cast else signature.recipe
    lines = explain(scheme, [words["input"]], dtype=signature.dtype, bits=True, **options)
    parts = "\n".join(lines).split("\n\n")
    kept = [part for part in parts if not re.match(r"Lane \d", part) or part.startswith(f"Lane {lane}\n")]
    return "\n\n".join(kept).split("\n")


def _conditions(proof: Proof, found: Counterexample) -> Iterator[str]:
    if found.ignores_operands:
        yield "No result depends on the operands. Check --latency, --tie, and the polarity of any reset."
    if found.needs_undefined:
        yield "It may depend on an undefined value: an x, a select out of range, a net with no driver,"
        yield "or a unique, priority or full case with no match."
    if found.needs_state:
        unset = f" that {found.resets} cycles of reset leave alone" * bool(proof.problem.interface.reset_port)
        yield f"It may depend on the first values of registers{unset}, and those may be unreachable."
    if found.cycles:
        if found.vector:
            yield "It may depend on more than the operands, so the vector alone may pass. Check --latency."
        if found.needs_free:
            yield "It may depend on a free input. Give an enable or a mode its value with --tie."
        last = len(found.cycles) - 1
        yield f"The unit's inputs, with the operands in cycle {found.start} and the results in cycle {last}:"
        for cycle, inputs in enumerate(found.cycles):
            yield f"  cycle {cycle}: " + " ".join(f"{name}={digits}" for name, digits in inputs.items())


def _counterexample(proof: Proof, check: str, found: Counterexample) -> Iterator[str]:
    if (vector := found.vector) is None:
        yield f"Counterexample to {check}: the output is not what the input was, one latency before"
        yield from _conditions(proof, found)
        return
    name, _, number = check.partition(":")
    lane, signature = int(number or 0), vector.signature
    yield f"Counterexample to {check}, confirmed by the numpy reference"
    for each in signature.operands:
        yield f"  {each.name:<12} {hex_strings(vector.data[each.name], each)[0].upper()}"
    for each in signature.results:
        due, given = (hex_strings(data[each.name], each)[0].upper() for data in (vector.data, found.actual))
        yield f"  {each.name:<12} {due} expected"
        yield f"  {'':<12} {given} from the unit"
    yield from _conditions(proof, found)
    try:
        yield from ["", *_account(vector, lane if signature.fields[name].per == "element" else None)]
    except RefquantError as error:
        yield f"refquant explain has no account of it: {error}"


def as_text(proof: Proof) -> str:
    """Only the first counterexample is shown. The last line counts the verdicts."""
    lines = [*_scope(proof), "", *_verdicts(proof), ""]
    found = [(name, answer.counterexample) for name, answer in proof.answers.items() if answer.counterexample]
    if found:
        lines += [*_counterexample(proof, *found[0]), ""]
    counts = ", ".join(f"{proof.count(status)} {status}" for status in Status)
    lines.append(f"{'PROVED' if proof.proved else 'REFUTED' if found else 'UNFINISHED'}: {counts}")
    return "".join(f"{printable(line)}\n" for line in lines)


def vector_lines(proof: Proof) -> bytes:
    """The operands of every counterexample, for `refquant vectors --add`."""
    lines = []
    for name, answer in proof.answers.items():
        if answer.counterexample and (vector := answer.counterexample.vector):
            lines.append(format_lines(vector, vector.signature.operands).rstrip() + f"  # {name}\n".encode())
    return b"".join(lines)
