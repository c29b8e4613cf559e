"""A tally as text, JSON and JUnit XML. Users' names stay text in all three."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..errors import printable
from ..vectors.signature import Field, Signature
from ..vectors.tags import TAGS
from .tally import OUTCOMES, Mismatch, Tally
from .verdicts import ACCEPTABLE, Verdict
from .waivers import WaiverUse

REPORT_VERSION = 1

_WORDS = {
    "wrong": "wrong",
    "same_value": "same value in other bits",
    "open_choice": "left open by the standard",
    "waived": "waived",
}


def as_hex(field: Field, pattern: int | None) -> str:
    digits = -(-field.bits // 4)
    return "x" * digits if pattern is None else f"{pattern:0{digits}X}"


def shown(field: Field, pattern: int | None) -> str:
    """A bit pattern with its value. None is a pattern with an x or z digit."""
    if pattern is None or field.kind is None:
        return as_hex(field, pattern)
    return f"{as_hex(field, pattern)} ({field.values(np.array([pattern], field.storage))[0]!s})"


def lane_difference(signature: Signature, mismatch: Mismatch) -> str:
    """What went into a lane, and what should have and did come out."""
    fields, m = signature.fields, mismatch
    where = m.field if m.lane is None else f"{m.field} lane {m.lane}"
    given = ", ".join(f"{name} {shown(fields[name], pattern)}" for name, pattern in m.operands.items())
    expected, actual = shown(fields[m.field], m.expected), shown(fields[m.field], m.actual)
    return f"{where}: {given}{': ' * bool(given)}expected {expected}, actual {actual}"


def mismatch_line(signature: Signature, mismatch: Mismatch) -> str:
    """One mismatch in words."""
    line = f"vector {mismatch.vector} [{printable(mismatch.id)}] {lane_difference(signature, mismatch)}"
    if mismatch.verdict.key != "wrong":
        line += f"; {_WORDS[mismatch.verdict.key]}"
    if mismatch.differing > 1:
        line += f"; {mismatch.differing} lanes differ"
    return line


def _differences(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[key]} {words}" for key, words in _WORDS.items() if counts[key])


def summary(tally: Tally) -> str:
    """The verdict in one line."""
    found = _differences(tally.counts) or ("none differs" if tally.checked else "nothing was compared")
    ulps, bound = tally.rules.ulps, tally.rules.bound
    allowed = [f"{ulps} ulps"] * bool(ulps) + [f"2^-{bound} of the largest term"] * bool(bound)
    within = f" by more than {' or '.join(allowed)}" if allowed and found == "none differs" else ""
    verdict = "PASS" if tally.passed else "FAIL"
    return f"{verdict} {printable(tally.signature.describe())}: {tally.checked} vectors, {found}{within}"


def _advice(tally: Tally) -> list[str]:
    """The flags under which a run would pass, if no value is wrong."""
    if not tally.failures() or tally.counts["wrong"] or tally.problems:
        return []
    # With no need, every difference is both open and of the same value. The narrower flag then does.
    needs = tally.needs or {Verdict.SAME_VALUE}
    kinds = [kind for kind, verdict in ACCEPTABLE.items() if kind in tally.rules.accept or verdict in needs]
    flags = " ".join(f"--accept {kind}" for kind in kinds)
    return [f"No value is wrong. To accept these differences, pass {flags}."]


def _tags(tally: Tally) -> list[tuple[str, Counter[str]]]:
    return [(tag, tally.by_tag[tag]) for tag in TAGS if tag in tally.by_tag]


def as_text(tally: Tally, waivers: Sequence[WaiverUse] = ()) -> str:
    """The verdict, then differences by tag, then a capped list of them, then the diagnosis."""
    lines = [summary(tally), *(f"problem: {printable(problem)}" for problem in tally.problems)]
    lines += _advice(tally)
    lines += [printable(use.describe()) for use in waivers]
    differing = [(tag, counts) for tag, counts in _tags(tally) if _differences(counts)]
    if differing:
        lines += ["", "Vectors that differ, by tag:"]
    lines += [f"  {tag:<14} of {counts.total()}: {_differences(counts)}" for tag, counts in differing]
    listed = tally.mismatches
    for group in dict.fromkeys(m.group for m in listed):
        lines += ["", f"{group}: {TAGS[group]}" if group in TAGS else group]
        lines += [f"  {mismatch_line(tally.signature, m)}" for m in listed if m.group == group]
    if unlisted := tally.checked - tally.counts["passed"] - tally.counts["waived"] - len(listed):
        lines += ["", f"{unlisted} more vectors differ."]
    if tally.diagnosis:
        lines += ["", "Diagnosis:", *(f"  {printable(line)}" for line in tally.diagnosis)]
    return "\n".join(lines) + "\n"


def _counts(counts: Counter[str]) -> dict[str, int]:
    return {"checked": counts.total()} | {outcome: counts[outcome] for outcome in OUTCOMES}


def _mismatch_data(signature: Signature, m: Mismatch) -> dict[str, Any]:
    fields = signature.fields
    return {
        "vector": m.vector,
        "id": m.id,
        "tags": list(m.tags),
        "verdict": m.verdict.key,
        "field": m.field,
        "lane": m.lane,
        "operands": {name: as_hex(fields[name], pattern) for name, pattern in m.operands.items()},
        "expected": as_hex(fields[m.field], m.expected),
        "actual": as_hex(fields[m.field], m.actual),
        "lanes_differing": m.differing,
    }


def as_data(tally: Tally) -> dict[str, Any]:
    """The report as plain data."""
    signature = tally.signature
    return {
        "format_version": REPORT_VERSION,
        "passed": tally.passed,
        "scheme": signature.name,
        "op": signature.op.name,
        "dtype": signature.dtype,
        "lanes": signature.lanes,
        "strict": not tally.rules.accept,
        "accept": list(tally.rules.accept),
        "standard": tally.rules.standard,
        "ulps": tally.rules.ulps,
        "bound": tally.rules.bound,
        "counts": _counts(tally.counts),
        "tags": {tag: _counts(counts) for tag, counts in _tags(tally)},
        "mismatches": [_mismatch_data(signature, m) for m in tally.mismatches],
        "problems": tally.problems,
        "diagnosis": tally.diagnosis,
    }


def as_json(tally: Tally, waivers: Sequence[WaiverUse] = ()) -> str:
    return json.dumps(as_data(tally) | {"waivers": [use.as_data() for use in waivers]}, indent=2) + "\n"


def junit_suite(name: str, cases: Mapping[str, tuple[str, str] | None]) -> ElementTree.Element:
    """A suite of cases by title. A case that failed has a message and a longer text, both printable."""
    name, failures = printable(name), sum(failure is not None for failure in cases.values())
    suite = ElementTree.Element(
        "testsuite", name=name, tests=str(len(cases)), failures=str(failures), errors="0"
    )
    for title, failure in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(title))
        if failure is not None:
            ElementTree.SubElement(case, "failure", message=failure[0]).text = failure[1]
    return suite


def _suite(tally: Tally) -> ElementTree.Element:
    """A test case for the whole run, and one for each tag."""
    cases = {"all vectors": None if tally.passed else (summary(tally), as_text(tally))}
    for tag, counts in _tags(tally):
        lines = [mismatch_line(tally.signature, m) for m in tally.mismatches if tag in m.tags]
        message = f"of {counts.total()} vectors: {_differences(counts)}"
        cases[tag] = (message, "\n".join(lines)) if tally.failures(counts) else None
    return junit_suite(tally.signature.describe(), cases)


def as_junit(tallies: Sequence[Tally], *others: ElementTree.Element) -> str:
    """A JUnit document with a suite for each tally, and then the `others`."""
    suites = [*map(_suite, tallies), *others]
    root = ElementTree.Element("testsuites", name="refquant")
    for key in ("tests", "failures", "errors"):
        root.set(key, str(sum(int(suite.attrib[key]) for suite in suites)))
    root.extend(suites)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
