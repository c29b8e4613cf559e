"""Matching a configuration's regular expressions, in a process of its own since one can take for ever."""

import json
import subprocess
import sys
from collections.abc import Collection, Sequence

# The seconds that all the patterns get: to start with, for each match, and at most.
SECONDS, _EACH, _MOST = 5.0, 5e-6, 60.0

# The patterns reach it as data. Its own timer ends it even if the audit was killed.
_PROGRAM = """
import faulthandler, json, re, sys
patterns, names, seconds = json.load(sys.stdin)
faulthandler.dump_traceback_later(seconds, exit=True)
for pattern in patterns:
    try:
        match = re.compile(pattern).match
    except (re.error, RecursionError, OverflowError):
        print("null", flush=True)
    else:
        print([number for number, name in enumerate(names) if match(name)], flush=True)
"""


class SlowPatternError(Exception):
    """Its argument is the pattern that did not finish."""


def match_patterns(patterns: Sequence[str], names: Collection[str]) -> dict[str, frozenset[str] | None]:
    """For each pattern, the names whose start it matches, or None if it is no regular expression."""
    if not patterns:
        return {}
    listed = list(names)
    seconds = min(SECONDS + _EACH * len(patterns) * len(listed), _MOST)
    request = json.dumps([patterns, listed, seconds]).encode()
    run = subprocess.run([sys.executable, "-I", "-S", "-c", _PROGRAM], input=request, capture_output=True)
    lines = run.stdout.split(b"\n")[:-1]
    if len(lines) < len(patterns):
        raise SlowPatternError(patterns[len(lines)])
    return {
        pattern: None if numbers is None else frozenset(listed[number] for number in numbers)
        for pattern, numbers in zip(patterns, map(json.loads, lines), strict=True)
    }
