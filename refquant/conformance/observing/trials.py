"""One sequence put to the target and to our own observer."""

import dataclasses
from dataclasses import dataclass

from ..targets import Target
from ..workers import Worker
from .driving import run_target
from .judging import Deviation, deviations, first_of_each_kind
from .reference import ReferenceDriver
from .schemes import ObserverScheme, Query
from .steps import Moment, Scenario

_SAMPLES_PER_TIMEOUT = 2**26


@dataclass(frozen=True, eq=False)
class Trial:
    """`found` has the first deviation of each kind."""

    scenario: Scenario
    expected: list[Moment]
    actual: list[Moment]
    found: list[Deviation]

    @property
    def compared(self) -> bool:
        return bool(self.found) or any(moment.replies for moment in self.actual)

    def like(self, deviation: Deviation) -> Deviation | None:
        """Its deviation of the same kind."""
        return next((each for each in self.found if each.kind == deviation.kind), None)


@dataclass(frozen=True)
class Subject:
    """A target, what it is meant to be, and how it is asked."""

    target: Target
    worker: Worker
    scheme: ObserverScheme
    dtype: str
    arrays: str
    queries: tuple[Query, ...]

    def enough_for(self, deviation: Deviation) -> "Subject":
        """The same, without the slow queries that this deviation has no need of."""
        needed = [q for q in self.queries if q.name == deviation.query]
        kept = [q for q in self.queries if not q.slow or any(_same_call(q, each) for each in needed)]
        return dataclasses.replace(self, queries=tuple(kept))

    def run(self, scenario: Scenario) -> Trial:
        """A crash or a hang is raised as a TargetFailure."""
        shares = max(scenario.samples // _SAMPLES_PER_TIMEOUT, 1)
        target = dataclasses.replace(self.target, timeout=self.target.timeout * shares)
        actual = target.call(self.worker, run_target, target, self.arrays, scenario, self.queries)
        expected = ReferenceDriver(self.scheme).run(scenario, self.queries)
        found = first_of_each_kind(deviations(self.scheme, scenario, expected, actual))
        return Trial(scenario, expected, actual if found else expected, found)  # equal ones are kept once


def _same_call(a: Query, b: Query) -> bool:
    return (a.members, a.arguments) == (b.members, b.arguments)
