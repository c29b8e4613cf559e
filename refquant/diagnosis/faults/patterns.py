"""Faults in a result's bits, measured by holding the target's patterns against the right ones."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...compare.report import as_hex, shown
from ...floats import Array, bits_of, narrow, widen
from ...formats import Format
from ...recipes.expressions import Call, Constant, parse, unparse
from ...reference.flags import FLAG_NAMES
from ...vectors.patterns import thin
from ...vectors.signature import Field
from ..sample import RESULT, Fault, plain_name
from .measuring import LISTED, Measurements, commonest, lookup, number, spans


def _on_patterns(words: str, cost: float, family: str, change: Callable[[Array], Array]) -> Fault:
    return Fault(words, cost, RESULT, lambda patterns, _: change(patterns), family=family)


def _in_place_of_nan(field: Field, pattern: int, patterns: Array) -> Array:
    return np.where(np.isnan(field.values(patterns)), field.storage.type(pattern), patterns)


def constants(seen: Measurements) -> Iterator[Fault]:
    """One pattern, or one magnitude, whatever goes in."""
    field, sign = seen.field, seen.sign_bit
    for pattern in commonest(seen.given, 3) if field.kind is not None else ():
        words = f"the {seen.noun} is always {shown(field, pattern) if pattern else 'zero'}"
        if "same-value" in seen.stage.sample.rules.accept and words.endswith("(nan)"):
            words = f"the {seen.noun} is always NaN"
        yield _on_patterns(
            words, 1.3 if pattern else 0.9, str(pattern), partial(np.full_like, fill_value=pattern)
        )
        if np.isnan(field.values(seen.due)).any():
            words = f"every NaN among the {field.name} is {shown(field, pattern)}"
            change = partial(_in_place_of_nan, field, pattern)
            yield _on_patterns(words, 1.35, f"NaN {pattern}", change)
    for size in commonest(seen.given & (sign - 1), 2) if sign else ():
        words = f"the {seen.noun} is always {shown(field, size) if size else 'zero'}, with its own sign"
        yield _on_patterns(words, 1.35, f"size {size}", partial(lambda size, p: p & sign | size, size))


def bits(seen: Measurements) -> Iterator[Fault]:
    """A few bits that are stuck or inverted."""
    field, sign, changed = seen.field, seen.sign_bit, seen.given ^ seen.due
    singles = [1 << bit for bit in range(field.bits) if (changed >> bit & 1).any()]
    masks = dict.fromkeys([*singles, int(np.bitwise_or.reduce(changed)), *commonest(changed)])
    for mask in masks:
        places = np.flatnonzero([mask >> bit & 1 for bit in range(field.bits)])
        what = (
            f"bit {places[0]} of the {field.name} is"
            if len(places) == 1
            else f"bits {spans(places)} of the {field.name} are"
        )
        cost, names = (
            1.6 + 0.9 * (len(places) > 1),
            [f"{what} stuck at 0", f"{what} stuck at 1", f"{what} inverted"],
        )
        if mask == sign:
            cost, names = (
                1.2,
                [
                    f"the {seen.noun} {how}"
                    for how in ("loses its sign", "is always negative", "has the wrong sign")
                ],
            )
        elif field.kind is None and mask in FLAG_NAMES:
            cost, names = (
                1.2,
                [f"the flag {FLAG_NAMES[mask]} is {how}" for how in ("not set", "set", "inverted")],
            )
        elif len(np.unique(seen.due)) < 3:  # too few to tell a bit from a value
            continue
        keep = field.storage.type(mask)
        for extra, (words, change) in enumerate(
            zip(
                names,
                (partial(np.bitwise_and, ~keep), partial(np.bitwise_or, keep), partial(np.bitwise_xor, keep)),
                strict=True,
            )
        ):
            yield _on_patterns(words, cost + extra // 2 / 10, f"{mask} {extra}", change)


def moved_bits(seen: Measurements) -> Iterator[Fault]:
    """A run of bits that lies some places off: in place of the bits there, or ORed into them."""
    field, width = seen.field, seen.field.bits
    picks = thin(len(seen.given), 256)
    given, due = seen.given[picks].astype(np.int64), seen.due[picks].astype(np.int64)
    for low in range(width) if field.kind is not None else ():
        for high in range(low, width):
            mask = (2 << high) - (1 << low)
            for shift in (-8, -4, -2, -1, 1, 2, 4, 8) if (due & mask).any() else ():
                if 4 * (_shift_run(mask, shift, width, due) == given).sum() >= 3 * len(due):
                    what = (
                        f"bit {low} of the {field.name} lies"
                        if low == high
                        else f"bits {low} to {high} of the {field.name} lie"
                    )
                    what = f"the sign bit of the {field.name} lies" if mask == seen.sign_bit else what
                    words = f"{what} {abs(shift)} too {'high' if shift > 0 else 'low'}"
                    yield _on_patterns(
                        words, 2.4 + (high - low) / 100, f"{shift}", partial(_shift_run, mask, shift, width)
                    )


def _shift_run(mask: int, shift: int, width: int, patterns: Array) -> Array:
    wide = patterns.astype(np.int64)
    moved: Array = (wide & ~mask | ((wide & mask) << shift if shift > 0 else (wide & mask) >> -shift)) & (
        2**width - 1
    )
    return moved


def _as_a_limit(seen: Measurements, function: str, limit: int) -> dict[str, str]:
    """The recipe's expression for the field, inside `min` or `max` with a pattern's value."""
    name = {"scales": "scale_input", "global": "global_scale"}.get(seen.field.name)
    value = float(seen.field.values(np.array([limit], seen.field.storage))[0])
    if (
        not name
        or not 0 < value < np.inf
        or not isinstance(text := getattr(seen.run.scheme, name, None), str)
    ):
        return {}
    return {name: unparse(Call(function, (parse(text), Constant(value))))}


def _integer_offsets(seen: Measurements, fmt: Format) -> Iterator[Fault]:
    """The same for codes that count up, with their sign."""
    span, least = 2**fmt.bits, -fmt.sign_bit

    def on_numbers(words: str, cost: float, family: str, change: Callable[[Array], Array]) -> Fault:
        return _on_patterns(words, cost, family, lambda patterns: change(numbers(patterns)) % span)

    def numbers(patterns: Array) -> Array:
        return np.asarray((patterns.astype(np.int64) - least) % span + least)

    for offset in filter(None, commonest(numbers(seen.given) - numbers(seen.due))):
        words = f"the {seen.noun} is {abs(offset)} too {'large' if offset > 0 else 'small'}"
        clamped = partial(lambda k, n: (n + k).clip(least, least + span - 1), offset)
        yield on_numbers(words, 1.7, f"{offset}", clamped)
        yield on_numbers(f"{words}, and wraps around", 1.8, f"{offset} wraps", partial(np.add, offset))
    for limit in commonest(numbers(seen.given), 2):
        for side, held in (("above", np.minimum), ("below", np.maximum)):
            words = f"the {seen.noun} is never {side} {shown(seen.field, limit % span)}"
            yield on_numbers(words, 1.4, f"{side} {limit}", partial(held, limit))


def offsets(seen: Measurements) -> Iterator[Fault]:
    """A magnitude that is off by a constant, or held within narrower limits."""
    field, sign = seen.field, seen.sign_bit
    if field.kind is None:
        return
    mask = sign - 1 if sign else 2**field.bits - 1
    given, due = (patterns.astype(np.int64) & mask for patterns in (seen.given, seen.due))
    if isinstance(field.kind, Format) and not field.kind.exponent_bits:
        yield from _integer_offsets(seen, field.kind)
        return
    last, unit = (field.kind.max_code, "") if isinstance(field.kind, Format) else (mask, " ulp")

    def on_sizes(words: str, cost: float, family: str, change: Callable[[Array], Array]) -> Fault:
        def alter(patterns: Array) -> Array:
            sizes = patterns.astype(np.int64) & mask
            return np.where(sizes > last, patterns, (patterns & sign | change(sizes)) % 2**field.bits)

        return _on_patterns(words, cost, family, alter)

    for offset in filter(None, commonest(given - due, 2)):
        words = f"{seen.noun} is {abs(offset)}{unit} too {'large' if offset > 0 else 'small'}"
        if unit and abs(offset) > 16:
            continue
        yield on_sizes(words, 2, f"{offset}", partial(lambda k, s: (s + k).clip(0, last), offset))
        yield on_sizes(f"{words}, and wraps around", 2.1, f"{offset} wraps", partial(np.add, offset))
        yield on_sizes(
            f"{words}, unless it is 0",
            2.2,
            f"{offset} but 0",
            partial(lambda k, s: (s + k * (s > 0)).clip(0, last), offset),
        )
    for limit in commonest(given, 2):
        bound = shown(field, limit)
        for side, function, held in (("above", "min", np.minimum), ("below", "max", np.maximum)):
            words = f"the {seen.noun} is never {side} {bound} in size"
            fault = on_sizes(words, 1.4, f"{side} {limit}", partial(held, limit))
            yield dataclasses.replace(fault, as_changes=_as_a_limit(seen, function, limit))


def factors(seen: Measurements) -> Iterator[Fault]:
    """A float that is a constant times the right one, or its reciprocal."""
    field = seen.field
    if not isinstance(field.kind, np.dtype):
        return
    dtype = field.kind

    def on_values(words: str, cost: float, family: str, change: Callable[[Array], Array]) -> Fault:
        return _on_patterns(
            words, cost, family, lambda p: bits_of(narrow(widen(change(field.values(p))), dtype))
        )

    ratios = field.values(seen.given) / field.values(seen.due)
    for ratio in commonest(bits_of(ratios[np.isfinite(ratios) & (ratios > 0)]), 3):
        factor = np.uint32(ratio).view(np.float32)
        if factor != 1 and ratio % 2**16 == 0:
            yield on_values(
                f"the {seen.noun} is {number(float(factor))} times the right one",
                2 if ratio % 2**23 == 0 else 2.4,
                f"{ratio}",
                partial(np.multiply, factor),
            )
    yield on_values(f"the {seen.noun} is stored as its reciprocal", 1.3, "reciprocal", np.reciprocal)


def _lane_words(sources: Array, shape: tuple[int, ...], bits: int) -> str | None:
    lanes, count = np.arange(len(sources)), len(sources)
    moved = np.flatnonzero(sources != lanes)
    orders = {
        "lanes reversed": lanes[::-1],
        **({"the bytes of the word are reversed": lanes[::-1] ^ 1} if count % 2 == 0 and bits == 4 else {}),
        "neighbouring lanes swapped, as by the other nibble order": lanes ^ 1,
    }
    orders |= {
        f"lanes rotated {'down' if k > 0 else 'up'} by {abs(k)}": np.roll(lanes, -k)
        for k in (sources[0], sources[0] - count)
        if 2 * abs(k) <= count
    }
    orders |= {f"lane j holds the result of lane j ^ {sources[0]}": lanes ^ sources[0]}
    orders |= {f"every lane holds the result of lane {sources[0]}": 0 * lanes + sources[0]}
    orders |= {
        f"lane j holds the result of lane j & {sources[-1]}": lanes & sources[-1],
        f"lane j holds the result of lane j | {sources[0]}": lanes | sources[0],
    }
    orders |= {
        "lane j holds the result of lane -j": -lanes % count,
        "lane j holds the result of lane j / 2": lanes // 2,
    }
    if count % 2 == 0:
        orders["lane j is paired with lane j + half"] = lanes.reshape(2, -1).T.ravel()
        orders["even lanes come first, and then odd ones"] = lanes.reshape(-1, 2).T.ravel()
    if len(shape) == 2 and count == shape[0] * shape[1]:
        orders["each block is transposed"] = lanes.reshape(shape).T.ravel()
    listed = ", ".join(f"{lane} that of {sources[lane]}" for lane in moved[:LISTED]) + ", ..." * (
        len(moved) > LISTED
    )
    fallback = f"lanes hold other lanes' results: {listed}" if len(moved) else None
    return next(
        (words for words, order in orders.items() if len(moved) and (order == sources).all()), fallback
    )


def lanes(seen: Measurements) -> Iterator[Fault]:
    """The lane that each result really comes from."""
    field, rows = seen.field, np.flatnonzero(seen.wrong.any(axis=1))
    if field.lanes == 1 or field.per != "element":
        return
    rows, own = rows[thin(len(rows), 512)], np.arange(field.lanes)
    given, due = seen.stage.actual[rows], seen.predicted[rows]
    if field.lanes <= 256:
        agree = np.stack([(given == due[:, [lane]]).sum(axis=0) for lane in own])
        options = [(2 * agree + np.eye(field.lanes, dtype=int)).argmax(axis=0)]
    else:
        options = [
            own[::-1],
            own ^ (field.lanes % 2 == 0),
            own.reshape(seen.stage.sample.batch.signature.shape).T.ravel(),
        ]
    for sources in options:
        if words := _lane_words(sources, seen.stage.sample.batch.signature.shape, field.bits):
            yield _on_patterns(
                words,
                2.8 if words.startswith("lanes hold") else 1.5,
                "",
                partial(np.take, indices=sources, axis=1),
            )


def tables(seen: Measurements) -> Iterator[Fault]:
    """A few patterns that are each replaced by another, with the sign kept or not."""
    field, sign = seen.field, seen.sign_bit
    for mask in dict.fromkeys([sign - 1, -1] if sign else [-1]):
        keep = field.storage.type(mask % 2**field.bits)
        table = lookup(seen.due & keep, seen.given & keep)
        if table is not None and len(table[0]) <= LISTED:
            old, new = table
            pairs = ", ".join(
                f"{as_hex(field, b)} in place of {as_hex(field, a)}"
                for a, b in zip(old.tolist(), new.tolist(), strict=True)
            )

            def replaced(patterns: Array, keep: Array = keep, old: Array = old, new: Array = new) -> Array:
                at = np.searchsorted(old, patterns & keep).clip(max=len(old) - 1)
                return np.where(old[at] == patterns & keep, patterns & ~keep | new[at], patterns)

            either = " in either sign" * (mask > 0)
            yield _on_patterns(
                f"the {plain_name(field)} ha{'ve' if field.name.endswith('s') else 's'} {pairs}{either}",
                2.6 + 0.8 * (len(old) - 1),
                f"{mask}",
                replaced,
            )


def radix(seen: Measurements) -> Iterator[Fault]:
    """A dump in another base whose digits happen to read as hex."""
    if seen.field.lanes == 1 and seen.field.bits <= 8:
        for base, letter in (("decimal", "d"), ("binary", "b")):
            table = np.array([int(format(n, letter), 16) for n in range(256)])
            yield _on_patterns(
                f"the {seen.field.name} are written in {base}, and must be in hex", 1.5, base, table.take
            )


MEASURED = (constants, bits, moved_bits, offsets, factors, lanes, tables, radix)
