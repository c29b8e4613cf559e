"""Waiver files: differences that an implementer knows of and accepts, each with a reason."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InvalidValueError, check_choice, show, unknown_name
from ..floats import Array
from ..recipes.recipe import name_before_cast
from ..records import naming, read_toml, record_fields
from ..vectors.batch import Batch
from ..vectors.operations import OBSERVE, OPERATIONS
from ..vectors.tags import TAGS

MAX_FILE_BYTES = 2**20
MAX_PATTERN = 200


@dataclass(frozen=True)
class Waiver:
    """The vectors that fit every one of these glob patterns."""

    reason: str
    id: str = "*"
    tag: str = "*"
    scheme: str = "*"
    op: str = "*"

    def describe(self) -> str:
        patterns = [f"{key}={text!r}" for key, text in vars(self).items() if key != "reason" and text != "*"]
        return " ".join(patterns) or "id='*'"

    def hint(self) -> str:
        """Words to add to a report if its tag or its op is misspelt."""
        for kind, pattern, names in (("tag", self.tag, list(TAGS)), ("op", self.op, [*OPERATIONS, OBSERVE])):
            if not fnmatch.filter(names, pattern):
                return f" ({unknown_name(kind, pattern, names)})"
        return ""

    def covers(self, batch: Batch) -> Array:
        """Which vectors of a batch it waives."""
        signature, found = batch.signature, np.ones(len(batch), bool)
        name, _, number = self.id.partition("/")
        # A waiver for a recipe holds under --rounding too.
        fits = fnmatch.fnmatchcase
        in_scheme = any(
            fits(text, self.scheme) for text in (signature.name, name_before_cast(signature.name))
        )
        if not (in_scheme and fits(signature.op.name, self.op) and fits(batch.name, name)):
            return ~found
        if self.tag != "*":
            found &= batch.tagged(*fnmatch.filter(TAGS, self.tag))
        if number not in ("", "*"):
            found &= [fits(str(n), number) for n in batch.numbers.tolist()]
        return found


def _waiver(table: object) -> Waiver:
    if not isinstance(table, Mapping):
        raise InvalidValueError(f"it must be a [[waiver]] table, not {show(table)}")
    for key, value in table.items():
        check_choice("key", key, ("id", "tag", "scheme", "op", "reason"))
        if not isinstance(value, str) or not value.strip():
            raise InvalidValueError(f"{key} must be some text, not {show(value)}")
        if key != "reason" and len(value) > MAX_PATTERN:
            raise InvalidValueError(
                f"{key} is a pattern of at most {MAX_PATTERN} characters, not {show(value)}"
            )
    if "reason" not in table or not {"id", "tag"} & table.keys():
        raise InvalidValueError("it needs a reason, and an id or a tag")
    return Waiver(**table)


def read_waivers(path: Path) -> list[Waiver]:
    """The waivers of a TOML file."""
    with naming(path):
        document = record_fields(
            read_toml(path, "a waiver file", MAX_FILE_BYTES), "waiver file", ["waiver"], []
        )
        tables, waivers = document.get("waiver", []), []
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            with naming(f"waiver {number}"):
                waivers.append(_waiver(table))
    return waivers


def covered(waivers: Sequence[Waiver], batch: Batch) -> Array:
    """A mask shaped waivers x vectors."""
    return np.array([waiver.covers(batch) for waiver in waivers], bool).reshape(len(waivers), len(batch))


@dataclass(frozen=True)
class WaiverUse:
    """How many vectors a waiver covers, or other `items`, and how many of those differ."""

    waiver: Waiver
    covered: int
    differing: int
    items: str = "vectors"

    def describe(self) -> str:
        return f"waived {self.differing} {self.items}, {self.waiver.describe()}: {self.waiver.reason}"

    def as_data(self) -> dict[str, object]:
        return vars(self.waiver) | {"covered": self.covered, "differing": self.differing}


def waiver_uses(waivers: Sequence[Waiver], counts: Array) -> list[WaiverUse]:
    return [WaiverUse(waiver, *row) for waiver, row in zip(waivers, counts.tolist(), strict=True)]


def idle_waivers(uses: Sequence[WaiverUse]) -> list[str]:
    """A problem for each waiver that excuses nothing. One shard of a run cannot know that."""
    problems = []
    for use in uses:
        if not use.differing:
            state = f"its {use.covered} {use.items} now pass" if use.covered else "it matches nothing"
            problems.append(f"remove the waiver {use.waiver.describe()}: {state}{use.waiver.hint()}")
    return problems
