"""The outcome of an observer's run as text, JSON and JUnit XML."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...compare.report import as_junit, junit_suite
from ...compare.verdicts import ACCEPTABLE, Rules, Verdict
from ...compare.waivers import WaiverUse, idle_waivers
from ...errors import printable
from ...floats import Array, bits_of, widen
from ...vectors.operations import OBSERVE
from .causes import ObserverCause
from .judging import STEP, Deviation
from .steps import Reply, Scenario, Step

FORMAT_VERSION = 1
WAIVED = "waived"

_LISTED_VALUES, _LISTED_IDS, _LISTED_STEPS = 24, 4, 12
_WORDS = {
    Verdict.WRONG.key: "wrong",
    Verdict.OPEN_CHOICE.key: "with another choice than ours",
    Verdict.SAME_VALUE.key: "with the same value in other bits",
    WAIVED: "waived",
}


def _number(value: float) -> str:
    """With float32's bits, unless it is a count or has no float32."""
    with np.errstate(all="ignore"):
        single = np.array(value).astype(np.float32)
    if float(single) != value and not np.isnan(value):
        return f"{int(value)}" if value.is_integer() and abs(value) < 2**53 else f"{value!r} (no float32)"
    return f"{int(bits_of(single)):08X} ({single[()]!s})"


def _reply(reply: Reply, index: int, is_count: bool) -> str:
    if not isinstance(reply, np.ndarray):
        return "None" if reply is None else f"none: it {reply}"
    value = float(reply[index])
    return f"{value:.0f}" if is_count and value.is_integer() else _number(value)


def describe(deviation: Deviation) -> str:
    """What was expected and what came, at the first place where they differ."""
    query, expected, actual = deviation.query, deviation.expected, deviation.actual
    if query == STEP:
        return f"the target {actual}" if actual else f"the target takes it, but ours {expected}"
    index, others = 0, ""
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if len(expected) != len(actual):
            return f"{query}: expected {len(expected)} values, actual {len(actual)}"
        differs = bits_of(expected) != bits_of(actual)
        unequal = differs & (expected != actual) & ~(np.isnan(expected) & np.isnan(actual))
        index = int(np.argmax(unequal if unequal.any() else differs))
        query += f"[{index}]" * (len(expected) > 1)
        others = f"; {differs.sum()} values differ" * int(differs.sum() > 1)
    elif any(isinstance(reply, np.ndarray) and not len(reply) for reply in (expected, actual)):
        return f"{query}: expected {expected}, actual {actual}"
    is_count = deviation.query in ("samples", "hist", "histogram", "zero_point")
    wanted, found = (_reply(reply, index, is_count) for reply in (expected, actual))
    return f"{query}: expected {wanted}, actual {found}{others}"


def _listed(values: Array) -> str:
    """As a Python list, whose digits give each value back exactly."""
    return "[" + ", ".join(_listed(x) if values.ndim > 1 else str(x) for x in values) + "]"


def _step_words(step: Step) -> str:
    parts = []
    if step.values is not None:
        values = widen(step.values)
        if not values.size:
            parts.append(f"observe an empty batch of shape {values.shape}")
        elif values.size > _LISTED_VALUES:
            parts.append(f"observe {values.shape} values from {values.min()!s} to {values.max()!s}")
        elif step.repeats:
            parts.append(f"observe np.repeat({_listed(values)}, {list(step.repeats)}, axis={step.axis})")
        else:
            parts.append(f"observe {_listed(values)}")
    parts += [{"search": "read the results"}.get(step.then, step.then)] * bool(step.then)
    return ", then ".join(parts) + f" ({step.times} times)" * (step.times > 1)


def _step_data(step: Step) -> dict[str, Any]:
    batch = None
    if step.values is not None:
        words = [f"{word:0{2 * step.values.itemsize}X}" for word in bits_of(step.values).ravel().tolist()]
        batch = {"shape": step.values.shape, "bits": words, "repeats": step.repeats, "axis": step.axis}
    return {"batch": batch, "then": step.then or None, "times": step.times}


@dataclass(frozen=True, eq=False)
class ObserverFinding:
    """Sequences that differ in one way, and the shortest that was found to. It ends with `deviation`."""

    scenarios: tuple[Scenario, ...]
    steps: tuple[Step, ...]
    deviation: Deviation
    cause: ObserverCause | None
    accepted: bool
    repeatable: bool = True

    def title(self) -> str:
        verdict = self.deviation.verdict
        what = {Verdict.WRONG: "wrong", Verdict.SAME_VALUE: "same value in other bits"}.get(
            verdict, f"open: {self.deviation.choice}"
        )
        ids = [scenario.id for scenario in self.scenarios]
        more = f" and {len(ids) - _LISTED_IDS} more" * (len(ids) > _LISTED_IDS)
        return f"{what}{' (accepted)' * self.accepted}, in {', '.join(ids[:_LISTED_IDS])}{more}"

    def lines(self) -> list[str]:
        lines = []
        if self.cause:
            evidence = f"a model of it gives the target's answers on these and {self.cause.fresh} fresh ones"
            lines.append(f"cause: {self.cause.fault.words} ({evidence})")
        if self.accepted:
            return [self.title(), *(f"  {line}" for line in lines)]
        if self.repeatable:
            lines.append("shortest sequence found:")
        else:
            lines.append(
                "it did not fail again, so observers share state or answer at random; the sequence was:"
            )
        lines += [f"  {_step_words(step)}" for step in self.steps[:_LISTED_STEPS]]
        lines += [f"  and {len(self.steps) - _LISTED_STEPS} more steps"] * (len(self.steps) > _LISTED_STEPS)
        return [self.title(), *(f"  {line}" for line in [*lines, describe(self.deviation)])]

    def as_data(self) -> dict[str, Any]:
        return {
            "verdict": self.deviation.verdict.key,
            "choice": self.deviation.choice or None,
            "accepted": self.accepted,
            "sequences": [scenario.id for scenario in self.scenarios],
            "cause": self.cause.fault.words if self.cause else None,
            "repeatable": self.repeatable,
            "steps": [_step_data(step) for step in self.steps],
            "difference": describe(self.deviation),
        }


@dataclass
class ObserverReport:
    """`counts` has, for each family, its sequences by verdict. `findings` has those that fail first."""

    target: str
    scheme: str
    dtype: str
    level: str
    seed: int
    rules: Rules
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    seen: set[Verdict] = field(default_factory=set)  # a sequence may have several
    findings: list[ObserverFinding] = field(default_factory=list)
    unlisted: int = 0
    waivers: list[WaiverUse] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # what the target did instead of answering

    @property
    def total(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())

    @property
    def problems(self) -> list[str]:
        nothing = [] if self.total.total() > self.total[WAIVED] else ["no sequence was checked"]
        return self.failures + nothing + ([] if self.failures else idle_waivers(self.waivers))

    def _fails(self, counts: Counter[str]) -> bool:
        return any(counts[verdict.key] and self.rules.fails(verdict) for verdict in Verdict)

    @property
    def passed(self) -> bool:
        return not self.problems and not self._fails(self.total)

    def summary(self) -> str:
        total = self.total
        found = _differences(total) or ("none differs" if total else "nothing was compared")
        what = f"{self.target} as {self.scheme} from {self.dtype} ({self.level}, seed {self.seed})"
        return f"{'PASS' if self.passed else 'FAIL'} {what}: {total.total()} sequences, {found}"

    def _advice(self) -> list[str]:
        if self.passed or self.problems or Verdict.WRONG in self.seen:
            return []
        flags = " ".join(f"--accept {kind}" for kind, verdict in ACCEPTABLE.items() if verdict in self.seen)
        return [f"No value is wrong. To accept these differences, pass {flags}."]

    def as_text(self) -> str:
        lines = [line for finding in self.findings for line in [*finding.lines(), ""]]
        lines += [f"{self.unlisted} more findings are not listed; see --limit."] * bool(self.unlisted)
        lines += [use.describe() for use in self.waivers]
        lines += [*self.notes, *(f"problem: {problem}" for problem in self.problems)]
        return "".join(f"{printable(line)}\n" for line in [*lines, *self._advice(), self.summary()])

    def as_data(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            "target": self.target,
            "op": OBSERVE,
            "scheme": self.scheme,
            "input": self.dtype,
            "level": self.level,
            "seed": self.seed,
            "accept": self.rules.accept,
            "checked": self.total.total(),
            "families": self.counts,
            "findings": [finding.as_data() for finding in self.findings],
            "waivers": [use.as_data() for use in self.waivers],
            "notes": self.notes,
            "problems": self.problems,
        }

    def as_json(self) -> str:
        return json.dumps(self.as_data(), indent=2) + "\n"

    def as_junit(self) -> str:
        """A test case for the whole run, and one for each family."""
        cases = {"all sequences": None if self.passed else (printable(self.summary()), self.as_text())}
        for family, counts in self.counts.items():
            mine = [f for f in self.findings if any(scenario.family == family for scenario in f.scenarios)]
            text = "\n".join(printable(line) for finding in mine for line in finding.lines())
            message = f"of {counts.total()} sequences: {_differences(counts)}"
            cases[family] = (message, text) if self._fails(counts) else None
        return as_junit([], junit_suite(f"{self.target} as {self.scheme}", cases))


def _differences(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[key]} {words}" for key, words in _WORDS.items() if counts[key])
