"""A dot product in words: each step's terms, its window, what is cut, and how the sum is rounded."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import ops
from ..errors import InvalidValueError, refuse_options, show
from ..floats import FLOAT32, Array, Arrays, bits_of, float_dtype, require_ieee_arithmetic
from ..formats import Format
from ..golden.hex import parse_words
from ..reference.units import NO_EXPONENT, Unit
from ..vectors.operations import make_signature
from ..vectors.products import results
from ..vectors.products.sides import Side
from ..vectors.products.signature import DotSignature
from .casts import Line, flag_steps, with_bits
from .narration import Section, as_lines
from .values import read_value, read_values

MAX_LANES = 4096
SEPARATOR = "by"
_CLAUSES = {"fused": "§7.5", "late": "§7.6", "tree": "§7.7"}


def exactly(x: float) -> str:
    """A value with all its bits: as a decimal if that is short, and else as a hex float."""
    if not math.isfinite(x) or ((x * 2**10).is_integer() and abs(x) < 2**20):
        return repr(x).removesuffix(".0")
    return re.sub(r"\.?0*p", "p", x.hex())


def _all(array: Array) -> list[float]:
    values: list[float] = array.reshape(-1).tolist()
    return values


@dataclass
class Narrator:
    """A watcher of one dot product."""

    signature: DotSignature
    sections: list[Section] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of the step's products
    steps: int = 0

    def say(self, clause: str, name: str, text: str) -> None:
        if not self.sections:  # §6.4 has no steps
            self.sections.append(("Sum", []))
        self.sections[-1][1].append(Line(clause, name, text))

    def step(self, positions: Array, products: Array, exponents: Array, c: Array) -> None:
        self.steps += 1
        self.names = [f"product {k}" for k in positions.tolist()]
        self.sections.append((f"Step {self.steps}", [Line("§7.8", "c", exactly(c.item()))]))
        for name, value, exponent in zip(self.names, _all(products), _all(exponents), strict=True):
            aligned = self.signature.unit.bits and exponent != NO_EXPONENT
            if value != 0:
                self.say("§7.3", name, exactly(value) + f", with exponent {exponent}" * bool(aligned))
        if zeros := int((products == 0).sum()):
            self.say(
                "§7.3", "", f"{zeros} of the {len(products)} products {'is' if zeros == 1 else 'are'} zero"
            )

    def window(self, largest: Array, top: Array) -> None:
        unit, e = self.signature.unit, top.item()
        if largest.item() != NO_EXPONENT:
            why = "the floor" if e != largest.item() else "the largest exponent"
            self.say(_CLAUSES[unit.kind], "E", f"{e}, {why}; the window ends at 2^{e - (unit.bits or 0)}")

    def cut(self, what: str, before: Array, after: Array, place: Array) -> None:
        unit = self.signature.unit
        for index, (old, new) in enumerate(zip(_all(before), _all(after), strict=True)):
            if math.isfinite(old) and old != new:
                name = {"product": "a product", "lane": "lane sum"}.get(what, what)
                if what == "term":
                    own = f"group {index}" if unit.group > 1 else self.names[min(index, len(self.names) - 1)]
                    name = "c" if index == before.size - 1 else own
                self.say(_CLAUSES[unit.kind], name, f"{exactly(old)} is cut to {exactly(new)}")

    def finish(self, unit: Unit, exact: Array, result: Array, overflows: Array) -> None:
        rule = f"{unit.record.rounding} to {unit.keep} fraction bits"
        for old, new, over in zip(_all(exact), _all(result), _all(overflows), strict=True):
            if old == new and exact.size > 1:
                continue
            # A sum that float64 cannot hold was rounded to odd.
            text = "about " * bool(math.isfinite(old) and np.float64(old).view(np.int64) & 1) + exactly(old)
            if over:
                text += f" overflows, and gives {exactly(new)}"
            elif unit.record.flush and new == 0 and old != 0:
                text += f" is flushed or rounded to {exactly(new)}"
            elif math.isfinite(old):
                text += f", rounded {rule}, is {exactly(new)}" if old != new else ", which needs no rounding"
            self.say("§7.4", "sum" if exact.size == 1 else "value", text)

    def __call__(self, event: str, facts: dict[str, Any]) -> None:
        values = {name: exactly(x.item()) for name, x in facts.items() if event in ("promote", "epilogue")}
        match event:
            case "step" | "window" | "cut" | "finish":
                getattr(self, event)(**facts)
            case "product overflow" if facts["overflows"].any():
                self.say("§7.6", "overflow", "a product of 2^128 or more becomes infinite")
            case "promote":
                text = "the chain's {partial} is added to {c}".format(**values)
                self.sections.append(("Promotion", [Line("§7.8", "", text)]))
            case "epilogue":
                text = "the unit's {t} times the scales' {factor} is added to {d}".format(**values)
                self.sections.append(("Epilogue", [Line("§7.9", "", text)]))
            case "narrow":
                self.sections.append(("Result type", []))


def _quantized(side: Side, x: Array) -> Arrays:
    if side.recipe:
        q = ops.quantize(x[None], side.recipe, block=side.block, backend="numpy")
        found = {side.codes: q.codes, side.scales: bits_of(q.scales)}
        return found | ({} if q.global_scale is None else {side.g: bits_of(np.full((1, 1), q.global_scale))})
    if isinstance(side.element, Format):
        return {side.codes: ops.encode(x[None], side.element, saturate=False, backend="numpy")}
    return {side.codes: bits_of(x[None])}


def _from_numbers(
    scheme: object, words: Sequence[str], addend: str | None, options: dict[str, Any]
) -> tuple[DotSignature, Arrays]:
    parts = " ".join(words).split()
    if parts.count(SEPARATOR) != 1:
        raise InvalidValueError(
            f"write a's values, the word {SEPARATOR}, and b's values, as in: 1 2 {SEPARATOR} 3 4"
        )
    halves = parts[: parts.index(SEPARATOR)], parts[parts.index(SEPARATOR) + 1 :]
    rows = []
    for side, half in zip(_signature(scheme, None, options).sides, halves, strict=True):
        dtype = float_dtype(side.element) if isinstance(side.element, str) else FLOAT32
        rows.append(np.concatenate([value.x for value in read_values(half, dtype)]))
    if len(rows[0]) != len(rows[1]):
        raise InvalidValueError(f"a has {len(rows[0])} values and b has {len(rows[1])}; they need the same K")
    signature = _signature(scheme, len(rows[0]), options)
    data = {
        k: v for side, x in zip(signature.sides, rows, strict=True) for k, v in _quantized(side, x).items()
    }
    if signature.has_addend:
        return signature, data | {"addend": bits_of(read_value(addend or "0", signature.float_dtype).x[None])}
    refuse_options("where the product has none", {"--addend": addend})
    return signature, data


def _from_words(
    scheme: object, words: Sequence[str], lanes: int | None, options: dict[str, Any]
) -> tuple[DotSignature, Arrays]:
    """A line of vectors.txt: a hex word for each operand. Results after them are ignored."""
    parts = [re.sub(r"(?i)^(0x|\d*'h)", "", word).replace("_", "") for word in " ".join(words).split()]
    bits = _signature(scheme, None, options).operands[0].bits
    signature = _signature(
        scheme, lanes if lanes is not None else max(4 * len(parts[0] if parts else "") // bits, 1), options
    )
    fields, most = signature.operands, len(signature.fields)
    if not len(fields) <= len(parts) <= most:
        names = " ".join(field.name for field in fields)
        raise InvalidValueError(
            f"with --bits, give one hex word for each of: {names}; not {len(parts)} words"
        )
    for each, word in zip(fields, parts, strict=False):
        if len(word) != each.digits:
            raise InvalidValueError(
                f"{each.name} has {each.digits} hex digits in {signature.lanes} lanes, "
                f"and {show(word)} has {len(word)}"
            )
    found = {f.name: parse_words([word.encode()], f) for f, word in zip(fields, parts, strict=False)}
    if any(each.unknown is not None for each in found.values()):
        raise InvalidValueError("an operand has an x or z digit, so the product has no value")
    return signature, {name: each.patterns for name, each in found.items()}


def _signature(scheme: Any, lanes: int | None, options: dict[str, Any]) -> DotSignature:
    if lanes is not None and lanes > MAX_LANES:
        raise InvalidValueError(f"explain takes at most {MAX_LANES} products, not {lanes}")
    signature = make_signature(scheme, op="dot", lanes=lanes, **options)
    assert isinstance(signature, DotSignature)
    return signature


def _operands(signature: DotSignature, data: Arrays) -> Iterator[Line]:
    a, b = (side.elements(data)[0].tolist() for side in signature.sides)
    for side in signature.sides:
        if side.recipe:
            scales = side.scale_values(data)[0, :: side.block].tolist()
            yield Line("§7.3", f"{side.name}'s scales", ", ".join(map(exactly, scales)))
        if side.g in data:
            yield Line("§6.3", f"{side.name}'s g", with_bits(data[side.g][0].view(FLOAT32)))
    for lane in range(signature.lanes):
        if a[lane] * b[lane] != 0 or signature.lanes <= 8:
            codes = [f"{data[s.codes][0, lane]:0{-(-s.fields[0].bits // 4)}X}" for s in signature.sides]
            yield Line(
                "", f"lane {lane}", f"{exactly(a[lane])} ({codes[0]}) * {exactly(b[lane])} ({codes[1]})"
            )
    if signature.has_addend:
        yield Line("", "addend", with_bits(results.addends(signature, data)))
    unit = signature.unit
    if unit.truncates_to_tf32 and "float32" in (side.element for side in signature.sides):
        yield Line("§7.1", "tf32", "the low 13 bits of each element are cleared")
    if unit.flush:
        yield Line("§7.3", "flush", "a subnormal element or addend becomes +0")


def explain_dot(
    scheme: object,
    words: Sequence[str],
    *,
    bits: bool = False,
    c: str | None = None,
    lanes: int | None = None,
    **options: Any,
) -> list[str]:
    """The lines that explain one dot product. `options` are those of `make_signature`."""
    refuse_options("with --bits, where it is the last operand", {"--addend": bits and c})
    refuse_options("without --bits", {"--lanes": not bits and lanes is not None})
    require_ieee_arithmetic()
    signature, data = (
        _from_words(scheme, words, lanes, options) if bits else _from_numbers(scheme, words, c, options)
    )
    return explain_vector(signature, data)


def explain_vector(signature: DotSignature, data: Arrays) -> list[str]:
    """The lines that explain the dot product of one vector's operands."""
    with np.errstate(all="ignore"):
        sections: list[Section] = [("Operands", list(_operands(signature, data)))]
        if signature.sum_bits:
            (total,), special = results.integer_sums(signature, data)
            word = f"{total % 2**signature.sum_bits:0{signature.results[0].digits}X}"
            text = "special, as an element is not finite" if special[0] else f"{total} ({word})"
            return as_lines(signature.describe(), [*sections, ("Result", [Line("§7.11", "sum", text)])])
        narrator = Narrator(signature)
        d = results.values(signature, data, watcher=narrator).view(signature.float_dtype)
        found = [Line("", "d", with_bits(d)), *flag_steps(results.flags(signature, data), "§7.10")]
        if signature.accumulator:
            exact = dataclasses.replace(signature, accumulator=None)
            rounded = results.values(exact, data).view(signature.float_dtype)
            found.append(Line("§6.4", "exact", f"{with_bits(rounded)} is the exact product, rounded once"))
    return as_lines(signature.describe(), [*sections, *narrator.sections, ("Result", found)])
