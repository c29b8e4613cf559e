"""A verdict for each check: proved, refuted or unfinished."""

import random
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import partial

from refquant_backends.rtl.checker import assumption_lines

from ..compare.verdicts import Rules
from ..errors import InvalidValueError, check_integer, show
from ..executors import cores, open_executor, run_tasks
from ..golden.dumps import HexLayout
from ..golden.sv_checker import domain, sv_checker_files
from ..vectors.signature import Signature
from .circuit import Circuit
from .counterexamples import Counterexample, confirm, needs_state
from .elaboration import Source, elaborate
from .interface import Interface
from .netlist import Netlist
from .programs import NoAnswer, Programs, programs
from .runs import Problem, Run, check_names

MAX_SECONDS = 10**7
_TRIED_RESULTS = 256


class Status(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Answer:
    status: Status
    reason: str = ""
    counterexample: Counterexample | None = None


@dataclass(frozen=True)
class Proof:
    """answers: one for every check, by name. dropped: the unit's own `assume` statements."""

    top: str
    problem: Problem
    rules: Rules
    assumptions: Sequence[str]
    dropped: int
    answers: dict[str, Answer]

    def count(self, status: Status) -> int:
        return sum(answer.status == status for answer in self.answers.values())

    @property
    def proved(self) -> bool:
        return 0 < self.count(Status.PROVED) == len(self.answers)


def _own_design(tools: Programs, top: str, text: str, parameters: Mapping[str, str]) -> Netlist:
    """Each of our designs is elaborated alone, so that no name in it can meet one of the user's."""
    (path := tools.new_folder() / f"{top}.sv").write_text(text, "utf-8")
    return elaborate(Source([path], top, parameters), tools, own=True)[0]


def checker_netlist(tools: Programs, signature: Signature, layout: HexLayout, rules: Rules) -> Netlist:
    parameters = {"ACCEPT_OPEN": "open" in rules.accept, "ACCEPT_SAME_VALUE": "same-value" in rules.accept}
    parameters["MX_1_1"] = rules.standard == "mx-1.1"
    text = sv_checker_files(signature, layout)["checker.sv"]
    return _own_design(tools, "rq_checks", text, {name: str(int(on)) for name, on in parameters.items()})


def assumptions_netlist(tools: Programs, signature: Signature, conditions: Sequence[str]) -> Netlist:
    """They see the operands and nothing else, so that they cannot assume a fault away by its results."""
    ports = "".join(f"input wire [{each.width - 1}:0] i_{each.name}, " for each in signature.operands)
    text = (
        f"`default_nettype none\nmodule assumptions ({ports}output wire [{signature.lanes - 1}:0] holds);\n"
    )
    text += assumption_lines([*domain(signature).values(), *conditions], signature.lanes) + "endmodule\n"
    names = ", ".join(f"i_{each.name}" for each in signature.operands)
    try:
        netlist = _own_design(tools, "assumptions", text, {})
    except InvalidValueError as error:
        why = str(error).rpartition("ERROR: ")[2]
        raise InvalidValueError(f"--assume takes an expression in {names} and lane: {why}") from None
    used = netlist.logic.cone(netlist.logic.all(netlist.outputs["holds"])).inputs
    if set(used).difference(*netlist.inputs.values()):
        raise InvalidValueError(
            "an --assume can be undefined: it has an x, or selects bits outside its operand"
        )
    return netlist


class _Prover:
    """Its threads share circuits, which they only read."""

    def __init__(self, problem: Problem, rules: Rules, tools: Programs) -> None:
        self.problem, self.rules, self.tools = problem, rules, tools
        self._lock, self._from_reset = threading.Lock(), list[Run]()
        self._prepare_guard()
        self.run = Run(problem)

    def _prepare_guard(self) -> None:
        """A check means something only if some results would fail it, for operands that are assumed."""
        problem, signature = self.problem, self.problem.signature
        self._any_unit = circuit = Circuit()
        operands, results = (
            {each.name: circuit.free(each.width) for each in fields}
            for fields in (signature.operands, signature.results)
        )
        allowed = problem.allows(circuit, operands)
        try:
            example = self.tools.solve(circuit.cone(allowed))
        except NoAnswer as reason:
            raise InvalidValueError(
                f"cannot tell whether any input meets the assumptions: {reason}"
            ) from None
        if example is None:
            raise InvalidValueError("the assumptions exclude every input, so there is nothing to prove")
        failures = problem.failures(circuit, operands, results)
        goals = {name: circuit.both(allowed, fails) for name, fails in failures.items()}
        draws, ones = random.Random(0), 2**_TRIED_RESULTS - 1
        values = {literal: draws.getrandbits(_TRIED_RESULTS) for literal in circuit.inputs}
        table = circuit.simulate(values | {k: ones * bit for k, bit in example.items()}, _TRIED_RESULTS)
        self._in_doubt = {name: goal for name, goal in goals.items() if not table[goal]}

    def _run_from_reset(self) -> Run:
        with self._lock:
            if not self._from_reset:
                cycles = self.problem.interface.latency + 1
                self._from_reset.append(Run(self.problem, cycles, cycles))
        return self._from_reset[0]

    def _decide(self, check: str) -> Answer:
        if check in self._in_doubt and self.tools.solve(self._any_unit.cone(self._in_doubt[check])) is None:
            raise NoAnswer("no assumed input reaches it, so it would pass any unit")
        run = self.run
        if (values := self.tools.solve(cone := run.circuit.cone(run.goals[check]))) is None:
            return Answer(Status.PROVED)
        if needs_state(run, cone, values):
            run = self._run_from_reset()
            if (values := self.tools.solve(run.circuit.cone(run.goals[check]))) is None:
                raise NoAnswer(
                    "it fails from a state of the registers that may be unreachable, and in no short run"
                    + " from reset" * bool(self.problem.interface.reset_port)
                )
        return Answer(Status.REFUTED, counterexample=confirm(run, check, values, self.rules))

    def answer(self, check: str) -> Answer:
        try:
            return self._decide(check)
        except NoAnswer as reason:
            return Answer(Status.UNFINISHED, str(reason))


def _chosen(names: list[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            listed = ", ".join(names if len(names) < 6 else [*names[:4], "...", names[-1]])
            raise InvalidValueError(f"--check {show(pattern)} matches none of the checks: {listed}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns or ["*"])]


def prove(
    signature: Signature,
    layout: HexLayout,
    source: Source,
    interface: Interface,
    rules: Rules,
    *,
    assumptions: Sequence[str] = (),
    only: Sequence[str] = (),
    seconds: float = 60,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Proof:
    """only: patterns for the checks to try. seconds: the limit on each run of the solver."""
    if not 0 < seconds <= MAX_SECONDS:
        raise InvalidValueError(f"--timeout must be above 0 and at most {MAX_SECONDS}, not {show(seconds)}")
    jobs = cores() if jobs is None else check_integer("--jobs", jobs, 1, 1024)
    interface.check_names(signature)
    names = check_names(signature, interface)
    chosen = _chosen(names, only)
    answers = dict.fromkeys(names, Answer(Status.UNFINISHED, "left out by --check"))
    with programs(seconds) as tools, open_executor(workers=jobs) as executor:
        try:
            unit, dropped = elaborate(source, tools)
            interface.check(signature, unit)
            allowed = assumptions_netlist(tools, signature, assumptions)
            checker = checker_netlist(tools, signature, layout, rules)
            problem = Problem(signature, interface, unit, checker, allowed, layout.reverse_lanes)
            prover = _Prover(problem, rules, tools)
            tasks = [(name, partial(prover.answer, name)) for name in chosen]
            for done, (name, answer) in enumerate(run_tasks(executor, tasks), 1):
                answers[name] = answer
                progress(done, len(chosen))
        finally:
            tools.stop()
    return Proof(source.top, problem, rules, assumptions, dropped, answers)
