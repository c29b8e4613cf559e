"""A flat mapping as YAML. What we write is also JSON, line by line, so reading it back needs no library."""

import importlib
import json
import re
from collections.abc import Mapping
from typing import Any

from ..errors import InvalidTypeError, InvalidValueError, show

# Skips strings. YAML 1.1 reads 1e-05 as text, and 1.0e-05 as a number.
_BARE_EXPONENT = re.compile(r'("(?:[^"\\]|\\.)*")|(?<![\d.])(\d+)(?=e)')


def _flow(value: object) -> str:
    return _BARE_EXPONENT.sub(lambda match: match[1] or f"{match[2]}.0", json.dumps(value))


def dump(mapping: Mapping[str, object]) -> str:
    """One line for each key."""
    return "".join(f"{key}: {_flow(value)}\n" for key, value in mapping.items())


def _load_ours(text: str) -> dict[str, Any] | None:
    matches = [re.fullmatch(r"(\w+): (.*)", line) for line in text.strip().splitlines()]
    try:
        return {match[1]: json.loads(match[2]) for match in matches if match} if all(matches) else None
    except (ValueError, RecursionError):
        return None


def _load_any(text: str) -> object:
    try:
        yaml = importlib.import_module("yaml")
    except ImportError:
        raise InvalidValueError(f"reading this YAML needs PyYAML, the extra yaml: {show(text)}") from None
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"the text is not valid YAML: {' '.join(str(error).split())}") from None


def load(text: str) -> dict[str, Any]:
    """The mapping that `text` holds."""
    if not isinstance(text, str):
        raise InvalidTypeError(f"YAML must be given as text, not {show(text)}")
    found = _load_ours(text) or _load_any(text)
    if not isinstance(found, dict) or not all(isinstance(key, str) for key in found):
        raise InvalidValueError(f"the YAML must map names to values, but it is {show(found)}")
    return found
