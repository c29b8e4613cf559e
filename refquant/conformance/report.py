"""The outcome of a run as text, JSON and JUnit XML."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..compare import report as single
from ..compare.tally import Tally
from ..compare.waivers import Waiver
from ..errors import printable
from .checks import Check

FORMAT_VERSION = 1
_LISTED_CHECKS = 5


@dataclass(frozen=True)
class WaiverUse:
    """How many vectors a waiver covers, and how many of those differ."""

    waiver: Waiver
    covered: int
    differing: int


@dataclass
class Report:
    """`checks` are a backend's checks of shapes, layout and observers, under a heading."""

    target: str
    level: str
    shard: tuple[int, int]
    tallies: list[Tally] = field(default_factory=list)
    checks: dict[str, list[Check]] = field(default_factory=dict)
    waivers: list[WaiverUse] = field(default_factory=list)

    @property
    def checked(self) -> int:
        return sum(tally.checked for tally in self.tallies)

    @property
    def problems(self) -> list[str]:
        """Failures of the run as a whole."""
        found = [] if self.checked else ["no vector was checked"]
        # One shard cannot tell whether the others need a waiver.
        for use in self.waivers if self.shard[1] == 1 else ():
            if not use.differing:
                state = f"its {use.covered} vectors now pass" if use.covered else "it matches nothing"
                found.append(f"remove the waiver {use.waiver.describe()}: {state}{use.waiver.hint()}")
        return found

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
        lines += [
            f"waived {u.differing} vectors, {u.waiver.describe()}: {u.waiver.reason}" for u in self.waivers
        ]
        lines += [f"problem: {problem}" for problem in self.problems]
        return "".join([*sections, *(f"{printable(line)}\n" for line in lines), self.summary(), "\n"])

    def as_data(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            "target": self.target,
            "level": self.level,
            "shard": list(self.shard),
            "checked": self.checked,
            "results": [single.as_data(tally) for tally in self.tallies],
            "checks": {
                title: {"count": len(checks), "failed": [vars(check) for check in checks if check.problem]}
                for title, checks in self.checks.items()
            },
            "waivers": [
                vars(u.waiver) | {"covered": u.covered, "differing": u.differing} for u in self.waivers
            ],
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
