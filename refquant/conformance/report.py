"""The outcome of a run as text, JSON and JUnit XML."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..compare import report as single
from ..compare.tally import Tally
from ..compare.waivers import WaiverUse, idle_waivers
from ..errors import printable
from .bias import FALSE_ALARMS
from .checks import Check
from .shapes import KINDS, huge_gigabytes

FORMAT_VERSION = 1
_LISTED_CHECKS = 5


@dataclass(frozen=True)
class Tried:
    """The kinds of shape that one operation was tried on, and the vectors left out because of their g."""

    shapes: tuple[str, ...] = ()
    skipped: int = 0
    fed_global: bool = False


@dataclass
class Report:
    """`checks` are a backend's checks of shapes, layout and observers, under a heading."""

    target: str
    level: str
    shard: tuple[int, int]
    stream: int
    tallies: list[Tally] = field(default_factory=list)
    tried: list[Tried] = field(default_factory=list)
    checks: dict[str, list[Check]] = field(default_factory=dict)
    waivers: list[WaiverUse] = field(default_factory=list)

    def add(self, tally: Tally, tried: Tried) -> None:
        self.tallies.append(tally)
        self.tried.append(tried)

    @property
    def notes(self) -> list[str]:
        """What was and was not tried, which a pass must say."""
        pairs = [(tally.signature, tried) for tally, tried in zip(self.tallies, self.tried, strict=True)]
        shaped = [tried.shapes for signature, tried in pairs if not signature.op.matrices]
        done = [kind for kind in KINDS if shaped and all(kind in kinds for kinds in shaped)]
        words = dict(KINDS)
        if sizes := [
            huge_gigabytes(signature)
            for signature, _ in pairs
            if not signature.op.matrices and not signature.op.multiplies
        ]:
            words["huge"] += f", whose arguments and results take {max(sizes):.1f} GB"
        notes = [
            f"Shapes {verb}: {'; '.join(f'{kind} ({words[kind]})' for kind in kinds)}."
            for verb, kinds in (("tried", done), ("not tried", [kind for kind in KINDS if kind not in done]))
            if kinds and shaped
        ]
        if len(shaped) < len(pairs):
            notes.append(
                "Shapes not tried where a vector is a matrix: any but those above, and strided ones."
            )
        if skipped := sum(tried.skipped for tried in self.tried):
            why = "whose scale overflows or underflows under a given g; they need --pass-global-scale"
            if any(tried.fed_global for tried in self.tried):
                why = "whose g is too large or too small for a caller to give (§3.11)"
            notes.append(f"Not tried: {skipped} vectors {why}.")
        if self.shard[0] == 1 and any(t.passed and t.signature.draws_its_own for t in self.tallies):
            notes.append(
                "No bias was found. A generator of 4 or more independent bits fails that test by chance "
                f"once in {1 / FALSE_ALARMS:,.0f} runs at most."
            )
        return notes

    @property
    def checked(self) -> int:
        return sum(tally.checked for tally in self.tallies)

    @property
    def problems(self) -> list[str]:
        """Failures of the run as a whole."""
        found = [] if self.checked else ["no vector was checked"]
        return found + (idle_waivers(self.waivers) if self.shard[1] == 1 else [])

    @property
    def failed_checks(self) -> list[tuple[str, Check]]:
        return [(title, check) for title, checks in self.checks.items() for check in checks if check.problem]

    @property
    def passed(self) -> bool:
        return all(tally.passed for tally in self.tallies) and not self.failed_checks and not self.problems

    def summary(self) -> str:
        failed, checks = sum(not tally.passed for tally in self.tallies), sum(map(len, self.checks.values()))
        shard = f", shard {self.shard[0]}/{self.shard[1]}" if self.shard[1] > 1 else ""
        operations = len(self.tallies)
        line = f"{self.checked} vectors; {operations - failed} of {operations} operations conform"
        if checks:
            line += f"; {checks - len(self.failed_checks)} of {checks} further checks pass"
        return f"{'PASS' if self.passed else 'FAIL'} {printable(self.target)} ({self.level}{shard}): {line}"

    def as_text(self) -> str:
        sections = [f"{single.summary(t)}\n" if t.passed else f"{single.as_text(t)}\n" for t in self.tallies]
        lines = []
        for title, checks in self.checks.items():
            failed = [f"  {check.name}: {check.problem}" for check in checks if check.problem]
            if failed:
                lines += [f"FAIL {title}: {len(failed)} of {len(checks)} checks", *failed[:_LISTED_CHECKS]]
        lines += [use.describe() for use in self.waivers]
        lines += self.notes
        lines += [f"problem: {problem}" for problem in self.problems]
        return "".join([*sections, *(f"{printable(line)}\n" for line in lines), self.summary(), "\n"])

    def as_data(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            "target": self.target,
            "level": self.level,
            "shard": list(self.shard),
            "stream": self.stream,
            "notes": self.notes,
            "checked": self.checked,
            "results": [
                single.as_data(tally) | {"shapes_tried": tried.shapes, "vectors_not_tried": tried.skipped}
                for tally, tried in zip(self.tallies, self.tried, strict=True)
            ],
            "checks": {
                title: {"count": len(checks), "failed": [vars(check) for check in checks if check.problem]}
                for title, checks in self.checks.items()
            },
            "waivers": [use.as_data() for use in self.waivers],
            "problems": self.problems,
        }

    def as_json(self) -> str:
        return json.dumps(self.as_data(), indent=2) + "\n"

    def as_junit(self) -> str:
        problems = {"the run as a whole": self.problems}
        for title, checks in self.checks.items():
            problems[title] = [f"{check.name}: {check.problem}" for check in checks if check.problem]
        cases = {
            title: (printable(lines[0]), "\n".join(map(printable, lines))) if lines else None
            for title, lines in problems.items()
        }
        return single.as_junit(self.tallies, single.junit_suite(self.target, cases))
