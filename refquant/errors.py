"""The exceptions that refquant raises, and wording that they share."""

import numbers
import reprlib
from collections.abc import Collection, Iterable, Mapping


class RefquantError(Exception):
    """The base of every error that refquant raises on purpose."""


class InvalidValueError(RefquantError, ValueError):
    """An argument or a file has the right type but an unusable value."""


class InvalidTypeError(RefquantError, TypeError):
    """An argument has the wrong type or dtype."""


class BackendError(RefquantError, ValueError):
    """The backend that was asked for cannot do this job here."""


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120


def show(value: object) -> str:
    """A value as it appears in a message: on one line, and cut short if it is long."""
    try:
        return " ".join(_BRIEF.repr(value).splitlines())
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return f"a huge {type(value).__name__}"


def printable(text: str) -> str:
    """`text` on one line, with escapes for whatever a terminal or an XML parser would choke on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def unknown_name(
    kind: str, name: object, known: Iterable[str], unlisted: Iterable[str] = ()
) -> InvalidValueError:
    """The error for a name that is not among `known`, with the nearest ones there or in `unlisted`."""
    import difflib  # only errors need it

    names = list(known)
    typed = (name if isinstance(name, str) else show(name))[:200].lower()
    variants = [each for each in names if each.startswith(f"{typed}@")]
    close = variants[:3] or difflib.get_close_matches(typed, [*names, *unlisted], n=3, cutoff=0.5)
    hint = f"did you mean {' or '.join(close)}?" if close else f"choose from {', '.join(names)}"
    return InvalidValueError(f"unknown {kind} {show(name)}; {hint}")


def check_choice(kind: str, value: object, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if not isinstance(value, str):
        raise InvalidTypeError(f"{kind} must be one of {', '.join(choices)}, not {show(value)}")
    if value not in choices:
        raise unknown_name(kind, value, choices)
    return value


def check_integer(name: str, value: object, low: int | None = None, high: int | None = None) -> int:
    """`value` as an int, if it is an integer within the inclusive bounds."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise InvalidTypeError(f"{name} must be an integer, not {show(value)}")
    number = int(value)
    if low is not None and number < low:
        raise InvalidValueError(f"{name} must be at least {low}, not {show(number)}")
    if high is not None and number > high:
        raise InvalidValueError(f"{name} must be at most {high}, not {show(number)}")
    return number


def refuse_options(when: str, options: Mapping[str, object]) -> None:
    """Refuse the first of these command-line options that is set."""
    for name, value in options.items():
        if value:
            raise InvalidValueError(f"{name} has no use {when}")


def check_flag(name: str, value: object) -> bool:
    """`value`, if it is True or False. A string such as "false" must not pass as true."""
    if not isinstance(value, bool) and type(value).__name__ != "bool":  # numpy's bool has that name too
        raise InvalidTypeError(f"{name} must be true or false, not {show(value)}")
    return bool(value)
