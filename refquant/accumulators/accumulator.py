"""The `Accumulator` record: every choice that a matrix unit makes, as the fields of §7.1."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, check_integer, show
from ..formats import BASIC_ROUNDINGS
from ..records import as_toml, naming, record_fields
from .inputs import OUTPUTS, TF32, Element, Input, element_data, element_name, get_element, parse_scales

FORMAT_VERSION = 1
MAX_ROWS = 64
EVIDENCE = {
    "hardware": "it gives results that others have measured on the hardware",
    "handful": "the same, but only a handful of results are published",
    "model": "it agrees with another model only",
    "definition": "it is what its name means",
    "probe": "`probe` measured it",
}
CHOICES = {
    "kind": ("fused", "late", "tree"),
    "rounding": BASIC_ROUNDINGS,
    "overflow": ("infinity", "ieee", "saturate"),
    "zero": ("exact", "plus", "ieee"),
    "nan": ("ones", "quiet"),
}
RANGES = {
    "step": (1, 2**16),
    "bits": (1, 255),
    "floor": (-600, 600),
    "group": (1, 256),
    "lanes": (1, 2),
    "keep": (1, 23),
    "promote": (1, 2**16),
}
SWITCHES = ("flush", "widen", "reorder")
OPTIONAL = ("step", "bits", "floor", "keep", "promote")
TAKES = ("inputs", "scales", "outputs")
NOTES = ("name", "description", "evidence")


@dataclass(frozen=True)
class Accumulator:
    """A matrix unit. docs/matrix-units.md describes the fields, and spec chapter 7 their effect.

    inputs, scales, outputs: what it takes. An empty list takes anything.
    rows: for a unit that treats its formats differently, the fields in which each row differs from these.
    """

    name: str
    _: KW_ONLY
    kind: str = "fused"
    step: int | None = None
    bits: int | None = None
    floor: int | None = None
    group: int = 1
    lanes: int = 1
    keep: int | None = None
    rounding: str = "ties_even"
    overflow: str = "infinity"
    zero: str = "exact"
    nan: str = "ones"
    flush: bool = False
    widen: bool = False
    reorder: bool = False
    promote: int | None = None
    inputs: tuple[Element, ...] = ()
    scales: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    description: str = ""
    evidence: str = ""
    rows: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        with naming(f"accumulator {show(self.name)}", keep_type=True):
            vars(self).update({name: _checked(name, getattr(self, name)) for name in FIELDS})
            for number, row in enumerate(self.rows or [()], 1):
                if problem := _problem({name: getattr(self, name) for name in FIELDS} | dict(row)):
                    raise InvalidValueError(f"row {number}: " * bool(self.rows) + problem)

    @cached_property
    def table(self) -> tuple["Accumulator", ...]:
        """Each row as a whole record."""
        return tuple(dataclasses.replace(self, rows=(), **dict(row)) for row in self.rows) or (self,)

    @property
    def truncates_to_tf32(self) -> bool:
        return TF32 in self.inputs

    @property
    def output_types(self) -> tuple[str, ...]:
        return self.outputs or (OUTPUTS[:1] if self.kind == "late" else OUTPUTS)

    def what_it_takes(self) -> str:
        """A row's operands in words."""
        scales = f" with scales {' or '.join(self.scales)}" if self.scales not in ((), ("none",)) else ""
        return (", ".join(map(element_name, self.inputs)) or "any format") + scales

    def row_for(self, a: Input, b: Input, output: str) -> "Accumulator":
        """The row that multiplies these operands, or an error that says what the unit does take."""
        given = " by ".join(dict.fromkeys([a.describe(), b.describe()]))
        refusal = f"accumulator {show(self.name)} does not take {given}"
        fitting = [row for row in self.table if all(x.is_among(row.inputs, row.scales) for x in (a, b))]
        if not fitting:
            taken = "; ".join(dict.fromkeys(row.what_it_takes() for row in self.table))
            raise InvalidValueError(f"{refusal}. It takes both operands from one of: {taken}")
        row = next((row for row in fitting if output in row.output_types), None)
        if row is None:
            types = " or ".join(dict.fromkeys(name for row in fitting for name in row.output_types))
            raise InvalidValueError(f"{refusal} with {output} results. For these it gives {types}")
        if row.group > 1 and a.span + b.span + 2 + math.ceil(math.log2(row.group)) > 53:
            raise InvalidValueError(f"{refusal}: a group takes narrow elements only, such as e2m1 (§7.5)")
        if any(x.scale_format and x.block % row.group for x in (a, b)):
            raise InvalidValueError(f"{refusal}: a block must hold whole groups of {row.group}")
        return row

    def arithmetic(self) -> dict[str, Any]:
        """The fields of §7.1."""
        return {name: getattr(self, name) for name in ARITHMETIC}

    def replace(self, **changes: Any) -> "Accumulator":
        """A copy with some fields changed, in every row. The evidence was for the old bits, so it goes."""
        for key in changes:
            check_choice("accumulator field", key, FIELDS)
        if changes.keys() - set(NOTES):
            changes = {"evidence": ""} | changes
        rows: Any = [{key: value for key, value in row if key not in changes} for row in self.rows]
        return dataclasses.replace(self, **{"rows": rows, **changes})

    def to_dict(self) -> dict[str, Any]:
        """The whole record as plain data for JSON or TOML. Fields at their defaults are left out."""
        own = {name: getattr(self, name) for name in FIELDS if getattr(self, name) != DEFAULTS[name]}
        return {"format_version": FORMAT_VERSION} | _plain({"name": self.name, "kind": self.kind} | own)

    def to_toml(self) -> str:
        """The whole record as the text of an accumulator file."""
        fields = self.to_dict()
        rows = fields.pop("rows", [])
        return as_toml(fields) + "".join(f"\n[[rows]]\n{as_toml(row)}" for row in rows)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Accumulator":
        """The inverse of `to_dict`."""
        return cls(**record_fields(data, "accumulator", FIELDS, ("name",)))


DEFAULTS = {field.name: field.default for field in dataclasses.fields(Accumulator)}
FIELDS = tuple(DEFAULTS)
ARITHMETIC = tuple(name for name in FIELDS if name not in (*TAKES, *NOTES, "rows"))


def _row(row: Any) -> tuple[tuple[str, Any], ...]:
    """A row's own fields, in a form that can be hashed."""
    pairs = isinstance(row, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in row)
    if not pairs and not isinstance(row, Mapping):
        raise InvalidTypeError(f"each of rows is a table of fields, not {show(row)}")
    fields, known = dict(row), [name for name in FIELDS if name not in ("name", "rows")]
    for key in fields:
        check_choice("field of a row", key, known)
    return tuple((name, _checked(name, fields[name])) for name in known if name in fields)


def _items(name: str, value: Any) -> tuple[Any, ...]:
    items = (value,) if isinstance(value, str) and name != "rows" else value
    if not isinstance(items, list | tuple):
        raise InvalidTypeError(f"{name} must be a list, not {show(value)}")
    check_integer(f"the length of {name}", len(items), 0, MAX_ROWS)
    if name == "rows":
        return tuple(map(_row, items))
    if name == "inputs":
        return tuple(map(get_element, items))
    for item in items:
        parse_scales(item) if name == "scales" else check_choice("output type", item, OUTPUTS)
    return tuple(items)


def _checked(name: str, value: Any) -> Any:
    """One field in its plain form. TOML has no null, so `false` stands for none."""
    if name in OPTIONAL and (value is None or value is False):
        return None
    if name in RANGES:
        return check_integer(name, value, *RANGES[name])
    if name in CHOICES:
        return check_choice(name, value, CHOICES[name])
    if name in SWITCHES:
        return check_flag(name, value)
    if name not in NOTES:
        return _items(name, value)
    if not isinstance(value, str):
        raise InvalidTypeError(f"{name} must be text, not {show(value)}")
    if name == "name" and not value:
        raise InvalidValueError("name is empty")
    return check_choice(name, value, EVIDENCE) if name == "evidence" and value else value


def _problem(row: Mapping[str, Any]) -> str | None:
    """Why fields that are each in range do not go together."""
    kind, step, bits, group = row["kind"], row["step"], row["bits"], row["group"]
    unused = {"fused": ["lanes"], "late": ["floor", "group"], "tree": ["bits", "floor", "group", "lanes"]}
    for name in unused[kind]:
        if row[name] != DEFAULTS[name]:
            return f"{name}={row[name]} has no use with kind={kind!r}"
    if bits is None and (row["floor"] is not None or group > 1):
        return f"{'group' if group > 1 else 'floor'} has no use without bits"
    if kind == "late" and not (bits and bits <= 30 and step and step <= 1024):
        return "kind='late' needs bits from 1 to 30, and a step from 1 to 1024"
    if kind == "late" and set(row["outputs"]) - {"float32"}:
        return "kind='late' has float32 outputs only"
    if group > 1 and (row["reorder"] or (step or 0) % group or (row["promote"] or 0) % group):
        return f"group={group} must divide step and promote, and does not go with reorder"
    if TF32 in row["inputs"] and "float32" in row["inputs"]:
        return "inputs has both tf32 and float32, so it does not say whether low bits are cleared"
    return None


def _plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = {
        key: False if value is None else list(value) if isinstance(value, tuple) else value
        for key, value in fields.items()
    }
    if "inputs" in data:
        data["inputs"] = list(map(element_data, data["inputs"]))
    if "rows" in data:
        data["rows"] = [_plain(dict(row)) for row in data["rows"]]
    return data
