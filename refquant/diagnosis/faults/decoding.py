"""Faults in the value that a code is given, for elements and for scales."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import FLOAT32, Array, bits_of, narrow
from ...formats import Format
from ...reference.casts import code_values
from ...reference.trace import Trace
from ..sample import Fault, Trait
from .measuring import LISTED, Measurements, commonest, number
from .precision import has_sums

# Words, a cost, a family, and the value of every code.
Table = tuple[str, float, str, Array]


def _fields(fmt: Format) -> tuple[Array, Array]:
    """The exponent field and the mantissa of every code."""
    return np.divmod(np.arange(2**fmt.bits) & ~fmt.sign_bit, 2**fmt.mantissa_bits)


def _signed(fmt: Format, sizes: Array) -> Array:
    """A table with these magnitudes, but for the codes that are not finite."""
    table = code_values(fmt).copy()
    return np.copysign(sizes, table, out=table, where=np.isfinite(table))


def _known_tables(fmt: Format, noun: str) -> Iterator[Table]:
    """Slips in taking a code apart, and in putting a float32 together."""
    (field, mantissa), m, codes = _fields(fmt), fmt.mantissa_bits, np.arange(2**fmt.bits)

    def normal(field: Array, mantissa: Array) -> Array:
        return np.asarray((1 + mantissa / 2**m) * 2.0 ** (field - fmt.bias))

    def decoded(field: Array, mantissa: Array) -> Array:
        return np.where(
            (field == 0) & fmt.has_zero, mantissa * 2.0 ** (fmt.emin - m), normal(field, mantissa)
        )

    right = code_values(fmt)
    small, low = mantissa * 2.0 ** (fmt.emin - m), (field == 0) & fmt.has_zero
    sizes = {f"every {noun} is decoded as a subnormal": small} if fmt.has_zero else {}
    sizes[f"a {noun} with the exponent field 0 is decoded as a normal number"] = normal(field, mantissa)
    if fmt.has_zero:
        sizes[f"normal {noun}s are decoded as subnormals, and subnormals as normal"] = np.where(
            low, normal(field, mantissa), small
        )
    for shift in (-2, -1, 1, 2):
        words = f"each {noun} is read shifted {'left' if shift > 0 else 'right'} by {abs(shift)}"
        shifted = right[(codes << 2 + shift >> 2) % len(codes)]
        yield words, 2.1, words, shifted
        yield words, 2.11, words, np.where(np.isnan(right), right, shifted)
        # Inside a wider word, no bit falls off the end.
        for extra, (moved, signs) in enumerate(((codes & ~fmt.sign_bit, right), (codes, codes))):
            wide = np.copysign(decoded(*np.divmod(moved * 2.0**shift, 2**m)), signs).astype(FLOAT32)
            told = words + ", but for its sign" * bool(fmt.signed and not extra)
            yield told, 2.12 + extra / 100, told, np.where(np.isnan(right), right, wide)
    for shift in (-1, 1):
        if m + shift >= 0:
            moved = codes >> m + shift & 2**fmt.exponent_bits - 1
            sizes[f"the {noun}'s exponent field is read from bit {m + shift} up"] = decoded(moved, mantissa)
        biased, fraction = field + 127 - fmt.bias, mantissa << 23 - m
        for what, bits in (
            ("exponent is", biased << 23 + shift | fraction),
            ("exponent and mantissa are", ((biased << m) + mantissa) << 23 - m + shift),
        ):
            words = f"the {noun}'s {what} put 1 bit too {'high' if shift > 0 else 'low'} in the float32"
            built = np.where(
                low | (biased == 0), decoded(field, mantissa), bits.astype(np.uint32).view(FLOAT32)
            )
            built = np.where(codes & fmt.sign_bit, -np.abs(built), built).astype(FLOAT32)
            yield words, 2 + len(what) / 1000, words, np.where(np.isfinite(right), built, right)
    if np.isnan(right).any():
        numbers = np.where(codes & fmt.sign_bit, -1, 1) * normal(field, mantissa)
        words = f"the test for a NaN {noun} is inverted"
        yield words, 1.6, words, np.where(np.isnan(right), numbers, np.nan).astype(FLOAT32)
    yield from ((words, 1.7, words, _signed(fmt, table)) for words, table in sizes.items())


def _listed(pairs: list[tuple[str, float]]) -> str:
    return ", ".join(f"{name} as {number(value)}" for name, value in pairs)


def _exponent_rule(fields: Array, powers: Array) -> tuple[str, Array] | None:
    """Words for the factor of each exponent field, if it is c * b^field, and the c and b."""
    usable = np.flatnonzero((powers > 2.0**-120) & (powers < 2.0**120))
    if len(usable) < 3:
        return None
    first, second = usable[:2]
    base = (powers[second] / powers[first]) ** (1 / (fields[second] - fields[first]))
    offset = np.log(powers[first]) / np.log(base) - fields[first] if base != 1 else np.nan
    if base == 1:
        return f"counts as {number(powers[first])}, whatever it is", np.array([powers[first], 1])
    if abs(offset - round(offset)) < 1e-6:
        return f"e counts as {number(base)}^(e {'+' if offset >= 0 else '-'} {abs(round(offset))})", np.array(
            [base ** round(offset), base]
        )
    start = powers[first] / base ** fields[first]
    return f"e counts as {number(start)} * {number(base)}^e", np.array([start, base])


def _measured_tables(fmt: Format, noun: str, found: Array, scaled: bool) -> Iterator[Table]:
    """Ways to say how `found`, the target's value for each code, is wrong: in a few codes, or a field."""
    right, (field, mantissa) = code_values(fmt), _fields(fmt)
    differs = (bits_of(found) != bits_of(right)) & ~(np.isnan(found) & np.isnan(right))
    codes = np.flatnonzero(differs)
    if (
        fmt.has_negative_zero
        and (bits_of(found[: fmt.sign_bit]) == bits_of(-found[fmt.sign_bit :]))[codes & ~fmt.sign_bit].all()
    ):
        codes, either = codes[codes < fmt.sign_bit], ", in either sign"
    else:
        either = ""
    subnormal = fmt.has_zero and not fmt.table and not field[codes].any()
    if 0 < len(codes) <= (2 * LISTED if fmt.bits <= 4 or subnormal else LISTED):
        pairs = [(f"{code:0{-(-fmt.bits // 4)}X}", found[code]) for code in codes]
        yield f"{noun}s are misread{either}: {_listed(pairs)}", 2.2 + len(codes) / 8, "codes", found
    elif len(codes) and scaled:  # with a scale, even a whole table says which of the two is misread
        nearest = codes[np.argsort(np.abs(np.log2(np.abs(right[codes]))), kind="stable")[:3]]
        pairs = [(f"{code:02X}", found[code]) for code in nearest]
        yield f"{len(codes)} {noun}s are misread{either}, such as {_listed(pairs)}", 6, "all", found
    if not fmt.exponent_bits or not len(codes):
        return
    normal = np.isfinite(right) & ((field > 0) | (not fmt.has_zero))
    sizes, steps = np.abs(found).astype(np.float64), 2**fmt.mantissa_bits
    middle = fmt.bias * steps
    significands = sizes[middle : middle + steps]
    usual = 1 + np.arange(steps) / steps
    if (significands != usual).any() and steps > 1:
        table = np.where(normal, np.ldexp(significands[mantissa], field - fmt.bias), np.abs(right))
        words = f"the significands of normal {noun}s are {', '.join(map(number, significands))}"
        yield words, 2.9, "significands", _signed(fmt, table)
    fields = np.unique(field[normal])
    powers = np.append(np.nan, sizes[fields * steps])[np.searchsorted(fields, field, "right")]
    if rule := _exponent_rule(fields, sizes[fields * steps]):
        start, base = rule[1]
        table = np.where(normal, start * base**field * usual[mantissa], np.abs(right))
        yield f"a normal {noun}'s exponent field {rule[0]}", 2.7, "rule", _signed(fmt, table)
    moved = fields[sizes[fields * steps] != 2.0 ** (fields - fmt.bias)]
    if 0 < len(moved) <= 2 * LISTED and steps > 1:
        table = np.where(normal, powers * usual[mantissa], np.abs(right))
        words = (
            f"the {noun}'s exponent field is misread: {_listed([(str(e), sizes[e * steps]) for e in moved])}"
        )
        yield words, 2.8 + len(moved) / 8, "exponents", _signed(fmt, table)


def _measure(seen: Measurements, keys: Array, rest: Array, fmt: Format) -> Array:
    """The value of each code among `keys`, best where the product's `rest` is a power of two near 1."""
    values, found = seen.field.values(seen.stage.actual), code_values(fmt).copy()
    keys, rest = np.broadcast_to(keys, values.shape), np.broadcast_to(rest, values.shape)
    fraction, exponent = np.frexp(rest)
    exact = fraction == 0.5
    distance = np.where(
        seen.usable & np.isfinite(rest) & (rest != 0), np.abs(exponent - 1) + 16 * ~exact, 999
    )
    for code in np.unique(keys[seen.wrong]):
        own = keys == code
        if (least := distance[own].min()) < 100:
            own &= distance == least
            ratios = bits_of(values[own] / rest[own])
            # A rounded product leaves the last bits in doubt.
            ratios = np.where(exact[own] | np.isnan(values[own]), ratios, ratios + 8 >> 4 << 4)
            found[code] = np.uint32(commonest(ratios)[0]).view(FLOAT32)
    return found


def with_elements(table: Array, values: Array, run: Trace) -> Array:
    q = table[run["codes"]]
    text = getattr(run.scheme, "decode", None)
    found = run.steps.value(text, q=q, S=run["S"], **run.known(text)) if text else q
    return np.where(np.isnan(found) & np.isnan(values), values, narrow(found, values.dtype))


def _traits(family: str) -> Trait:
    return Trait.MECHANISM | (Trait.LITERAL if family == "codes" else Trait.NONE)


def value_tables(seen: Measurements) -> Iterator[Fault]:
    """Another value for some codes of the elements or of the scale."""
    if not seen.stage.hooked:
        return
    signature, run, hooked = seen.stage.sample.batch.signature, seen.run, seen.stage.hooked
    element, scale = signature.cast.format, None if signature.is_cast else signature.recipe.narrow_scale
    direct = seen.field.name == "values" and run.input is None
    direct = direct and (signature.is_cast or not has_sums(signature.recipe.decode))  # a product is measured
    g = 1 if signature.is_cast or run["g"] is None else run["g"]
    if seen.field.name == "values":
        found = list(_known_tables(element, "code")) if element.exponent_bits else []
        if element.table:
            words = "the table is read backwards"
            found.append((words, 1.6, words, code_values(element)[::-1]))
            for step in (-1, 1):
                words = (
                    f"each code is read as the one {'after' if step > 0 else 'before'} it, around the table"
                )
                found.append((words, 1.7, words, np.roll(code_values(element), -step)))
        if direct:
            rest = np.ones(1, FLOAT32) if signature.is_cast else run["S"] * g
            found += _measured_tables(
                element, "code", _measure(seen, run["codes"], rest, element), not signature.is_cast
            )
        for words, cost, family, table in found:
            yield Fault(
                words,
                cost,
                "values",
                partial(with_elements, table),
                family=f"code {family}",
                traits=_traits(family),
            )
    if scale and "S" in hooked:
        found = list(_known_tables(scale, "scale")) if scale.exponent_bits else []
        if direct:
            rest = code_values(element)[run["codes"]] * g
            found += _measured_tables(scale, "scale", _measure(seen, run["scale"], rest, scale), True)
        for words, cost, family, table in found:
            yield Fault(
                words,
                cost,
                "S",
                partial(lambda t, _, run: t[run["scale"]], table),
                family=f"scale {family}",
                traits=_traits(family),
            )


MEASURED = (value_tables,)
