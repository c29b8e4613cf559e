"""Random records, and operands that are hard on them, for both refquant and the oracle.

rng = random.Random(1)
case = random_case(rng)                  or case_for_row(rng, unit, row), or random_case(rng, recipes)
rq.matmul(case.a.tensor, case.b.tensor, case.unit, addend=case.addend, dtype=case.addend.dtype)
matrix_units.dot(case.record, case.a.rows[i], case.b.rows[j], case.c[i][j], case.output)
"""

import dataclasses
import math
from bisect import bisect_left
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

import refquant as rq
from refquant.formats import ML_DTYPES_NAMES
from tests.oracle import FORMATS, MODES, Format, ieee
from tests.oracle import matrix_units as oracle
from tests.oracle.ieee import FIELDS, floor_log2, power_of_two

OUTPUTS = ("float32", "bfloat16", "float16")
DTYPES = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16, "float16": np.float16}
DTYPES |= {FORMATS[name]: getattr(ml_dtypes, long) for long, name in ML_DTYPES_NAMES.items()}
NAMES = {fmt: name for name, fmt in FORMATS.items()}
STYLES = ("near", "near", "near", "spread", "edge", "edge", "sparse", "any", "least", "largest", "zeros")


class Layout(NamedTuple):
    """A kind of operand: a plain array, or a tensor with a scale for each `block` of rows by positions.

    Formats are the oracle's, or names of IEEE types. `decode` is a key of DECODES, and `recipe` the name
    of a recipe of the catalog that has these fields.
    """

    element: Format | str
    scale_format: Format | str | None = None
    block: tuple[int, int] | None = None
    decode: str = "q * S"
    recipe: str | None = None


class Matrix(NamedTuple):
    """One operand, as `matmul` takes it and as the oracle's rows."""

    tensor: object
    rows: list[oracle.Operand]


class Case(NamedTuple):
    """`record` is the row of `unit` that applies, and `c` the bits of the addend."""

    unit: rq.Accumulator
    record: dict
    a: Matrix
    b: Matrix
    c: list[list[int]]
    output: str

    @property
    def addend(self):
        return _array(self.c, self.output, len(self.b.rows))


def _float32(value):
    return ieee.from_bits(ieee.from_fraction(value)).magnitude


# G as a function of g (§6.3). None stands for a recipe with no g, whose G is 1.
DECODES = {
    "q * S": lambda g: None,
    "q * S * 3 / 3": lambda g: None,
    "q * S / 3": lambda g: Fraction(1, 3),
    "q * (S * g)": lambda g: g,
    "q * (S / g)": lambda g: 1 / g,
    "q * ((S * A) * (1 / 2688))": lambda g: _float32(2688 / g) / 2688,
}

E2M1, E4M3, E8M0 = (FORMATS[name] for name in ("e2m1", "e4m3", "e8m0"))
RECIPES = {
    layout.recipe: layout
    for layout in [
        Layout(E4M3, "float32", (-1, -1), recipe="fp8_tensor"),
        Layout(E4M3, "float32", (1, -1), recipe="fp8_row"),
        Layout(E4M3, "float32", (1, 128), recipe="fp8_1x128"),
        Layout(E4M3, "float32", (128, 128), recipe="fp8_128x128"),
        Layout(E2M1, E8M0, (1, 32), recipe="mxfp4"),
        Layout(FORMATS["e5m2"], E8M0, (1, 32), recipe="mxfp8_e5m2"),
        Layout(FORMATS["int8_q6"], E8M0, (1, 32), recipe="mxint8"),
        Layout(E2M1, E4M3, (1, 16), "q * (S * g)", "nvfp4"),
        Layout(E2M1, E4M3, (16, 16), "q * (S * g)", "nvfp4_2d"),
        Layout(E2M1, E4M3, (1, 16), "q * (S * g)", "nvfp4@torchao-0.18"),
        Layout(E2M1, E4M3, (1, 16), "q * S", "nvfp4@torchao-0.18-one-level"),
        Layout(E2M1, E4M3, (1, 16), "q * (S * g)", "nvfp4@modelopt-0.49"),
        Layout(E2M1, E4M3, (1, 16), "q * (S / g)", "nvfp4@compressed-tensors-0.21"),
        Layout(E2M1, E4M3, (1, 16), "q * ((S * A) * (1 / 2688))", "nvfp4@te-2.20"),
        Layout(E2M1, E4M3, (16, 16), "q * ((S * A) * (1 / 2688))", "nvfp4@te-2.20-2d"),
        Layout(E2M1, E4M3, (1, 16), "q * S", "nvfp4@mlx-0.32"),
    ]
}


def random_record(rng, kind=None):
    """Valid fields of §7.1, mostly of the sizes that real units have."""
    kind = kind or rng.choice(["fused", "fused", "late", "tree"])
    group, steps = 1, [1, 2, 3, 4, 5, 8, 16, 32]
    record = {"kind": kind, "step": rng.choice([*steps, 1024] if kind == "late" else [*steps, None, 65536])}
    if kind == "late":
        record |= {"bits": rng.choice([1, 24, 30, rng.randint(1, 30)]), "lanes": rng.choice([1, 2])}
    if kind == "fused" and rng.random() < 0.8:
        record["bits"] = rng.choice([rng.randint(1, 12), rng.randint(13, 60), 25, rng.randint(1, 255)])
        if rng.random() < 0.5:
            record["floor"] = rng.choice([-133, -21, 0, rng.randint(-590, 590)]) + rng.randint(-10, 10)
        if rng.random() < 0.3:
            group = rng.choice([2, 3, 4, 16])
            record |= {"group": group, "step": rng.choice([None, group, 2 * group, 4 * group])}
    return record | {
        "keep": rng.choice([None, None, rng.randint(1, 23)]),
        "rounding": rng.choice(MODES),
        "overflow": rng.choice(["infinity", "ieee", "saturate"]),
        "zero": rng.choice(["exact", "plus", "ieee"]),
        "nan": rng.choice(["ones", "quiet"]),
        "flush": rng.random() < 0.3,
        "widen": rng.random() < 0.3,
        "reorder": group == 1 and rng.random() < 0.3,
        "promote": group * rng.choice([1, 2, 3, 7, 16, 32]) if rng.random() < 0.3 else None,
    }


def random_format(rng):
    """A valid format of §1.7."""
    while True:
        signed, width = rng.random() < 0.8, rng.randint(2, 8)
        e = rng.randint(0, width - signed)
        bias = rng.choice([2**e // 2 - 1, rng.randint(-4, 20), rng.randint(-120, 134)])
        specials = rng.choice(["none", "fn", "ieee", "fnuz"]) if e else "none"
        fmt = Format(e, width - signed - e, bias, specials, signed, True, not e and rng.random() < 0.5)
        if rng.random() < 0.1:
            fmt = Format(width, 0, bias, "fn", signed=False, has_zero=False)
        try:
            _their_format(fmt)
        except rq.RefquantError:
            continue
        return fmt


def random_layout(rng, group=1, epilogue=False):
    """Any elements and scales. Blocks hold whole groups, and float32 blocks divide each other."""
    if rng.random() < 0.45:
        return Layout(rng.choice([*OUTPUTS, rng.choice(list(DTYPES)), rng.choice(list(DTYPES))]))
    element = scale_format = E8M0
    while not element.has_zero:
        element = random_format(rng) if rng.random() < 0.4 else rng.choice(list(NAMES))
    decode = rng.choice(list(DECODES)[: 5 if epilogue else 2])
    if epilogue and rng.random() < 0.6:
        block = rng.choice([-1, group, 2 * group, 6 * group, 36 * group])
        return Layout(element, "float32", (rng.choice([1, 2, -1]) if block != 1 else 1, block), decode)
    if rng.random() < 0.6:
        scale_format = rng.choice([E4M3, FORMATS["e5m2"], FORMATS["e4m3fnuz"], random_format(rng)])
    scale_format = E8M0 if scale_format.specials == "none" else scale_format
    block = group * rng.choice([1, 2, 3, 8, 32])
    return Layout(element, scale_format, (rng.choice([1, 2]) if block != 1 else 1, block), decode)


def random_case(rng, layouts=None, *, kind=None, shape=None):
    """A random record with operands that it takes. `shape` is M, N and K."""
    record = random_record(rng, kind)
    while layouts and not _takes(record, layouts):
        record = random_record(rng, kind)
    epilogue = rng.random() < 0.35
    while not layouts or not _takes(record, layouts):
        layouts = [random_layout(rng, record.get("group", 1), epilogue) for _ in "ab"]
    if all(x.element in OUTPUTS for x in layouts) and rng.random() < 0.3:
        record["inputs"] = ("tf32", "bfloat16", "float16")
    any_output = record["kind"] != "late" or any(map(_needs_epilogue, layouts))
    output = rng.choice(["float32", *OUTPUTS]) if any_output else "float32"
    return nasty_case(rng, rq.Accumulator("random", **record), record, layouts, output, shape)


def case_for_row(rng, unit, row, *, shape=None):
    """Operands that this row of `unit.table` takes, and no earlier one. Some have a g or float32 scales."""
    record = record_of(row)
    output = rng.choice(row.output_types)
    epilogue = output == "float32" and rng.random() < 0.25

    def layout():
        if not record["inputs"]:
            return random_layout(rng, row.group, epilogue)
        element, scales = rng.choice(record["inputs"]), rng.choice(record["scales"] or ["none"])
        if scales != "none":
            name, block = scales.split("/")
            return Layout(element, FORMATS[name], (1, int(block)), "q * (S * g)" if epilogue else "q * S")
        if epilogue and isinstance(element, Format):
            return Layout(element, "float32", (1, rng.choice([-1, 32, 128])))
        return Layout("float32" if element == "tf32" else element)

    for _ in range(100):
        layouts = layout(), layout()
        asked = rng.choice(OUTPUTS) if any(map(_needs_epilogue, layouts)) else output
        case = nasty_case(rng, unit, record, layouts, asked, shape)
        if oracle.row_for(map(record_of, unit.table), case.a.rows[0], case.b.rows[0], asked) == record:
            return case
    raise ValueError(f"earlier rows of {unit.name} take everything that this one does")


def record_of(row):
    """A row of refquant's as the oracle's record."""
    inputs = tuple(x if isinstance(x, str) else _our_format(x) for x in row.inputs)
    return row.arithmetic() | {"inputs": inputs, "scales": row.scales, "outputs": row.outputs}


def nasty_case(rng, unit, record, layouts, output, shape=None):
    """Products that gather where something happens: at the floor, or at either end of the output type."""
    length = rng.choice([rng.randint(0, 4), rng.randint(1, 12), rng.randint(1, 12), rng.randint(13, 70)])
    m, n, k = shape or (3, 3, length)
    p, emin = FIELDS[output][1], oracle.EMIN[output]
    window = record.get("bits") or min(p, record.get("keep") or p)
    targets = [0, 0, rng.randint(emin, -emin), emin, emin - rng.randint(0, p + 2), -emin]
    if record.get("floor") is not None:
        targets += [record["floor"] - rng.randint(0, window), record["floor"] - window]
    target = rng.choice(targets)
    formats = [fmt for x in layouts for fmt in (x.element, x.scale_format)]
    centres = _split(rng, target, formats)

    # At each pair of positions a's elements are opposite and b's are equal, so that their products cancel.
    starts = rng.sample(range(k), rng.choice([0, 0, min(k, 1), k // 2, k]))
    pairs = [(i, j) for i in starts if (j := i ^ rng.choice([1, 1, 1, 2, 8])) < k]
    specials = rng.random() < 0.2
    a = _matrix(rng, layouts[0], (m, k), centres[:2], window, pairs, True, specials)
    b = _matrix(rng, layouts[1], (n, k), centres[2:], window, pairs, False, specials)
    c = [[_addend(rng, u, v, output, sum(centres), window, specials) for v in b.rows] for u in a.rows]
    return Case(unit, record, a, b, c, output)


def _needs_epilogue(layout):
    return layout.scale_format == "float32" or DECODES[layout.decode](Fraction(1)) is not None


def _takes(record, layouts):
    """The limits of §7.5 on a group."""
    group = record.get("group", 1)
    if group == 1:
        return True
    width = 2 + math.ceil(math.log2(group))
    for x in layouts:
        if not isinstance(x.element, Format) or (x.block and x.block[1] != -1 and x.block[1] % group):
            return False
        least, largest = _exponents(x.element)
        width += largest + 2 - least + getattr(x.scale_format, "mantissa_bits", 0)
    return width <= 53


def _our_format(fmt):
    return Format(**{field.name: getattr(fmt, field.name) for field in dataclasses.fields(Format)})


@cache
def _their_format(fmt):
    return rq.get_format(NAMES[fmt]) if fmt in NAMES else rq.Format("custom", **dataclasses.asdict(fmt))


@cache
def _recipe(layout):
    if layout.recipe:
        return rq.get_recipe(layout.recipe)
    return rq.Recipe(
        "custom",
        element=_their_format(layout.element),
        block=layout.block,
        scale_format=None if layout.scale_format == "float32" else _their_format(layout.scale_format),
        scale_input="a / Q",
        global_scale="A" if "g" in layout.decode else None,
        decode=layout.decode,
    )


def _array(words, fmt, columns):
    dtype = np.dtype(DTYPES.get(fmt, np.uint8))
    return np.array(words, f"u{dtype.itemsize}").reshape(len(words), columns).view(dtype)


@cache
def _ladder(fmt):
    return fmt.ladder[: fmt.largest_code + 1]


def _exponents(fmt):
    """Those of the least and the largest positive value."""
    if fmt is None:
        return 0, 0
    if isinstance(fmt, Format):
        return floor_log2(_ladder(fmt)[fmt.has_zero]), fmt.emax
    return oracle.EMIN[fmt] - FIELDS[fmt][1], 1 - oracle.EMIN[fmt]


def _split(rng, target, formats):
    """An exponent of each format, with a sum as near to the target as they can come."""
    ranges = [_exponents(fmt) for fmt in formats]
    centres = [min(max(rng.randint(-8, 8), low), high) for low, high in ranges]
    for i in rng.sample(range(len(ranges)), len(ranges)):
        centres[i] = min(max(centres[i] + target - sum(centres), ranges[i][0]), ranges[i][1])
    return centres


def _width(fmt):
    return fmt.bits if isinstance(fmt, Format) else 1 + sum(FIELDS[fmt])


def _negated(word, fmt):
    if isinstance(fmt, Format) and fmt.is_integer and fmt.signed:
        return -word % 2**fmt.bits
    if isinstance(fmt, Format) and (not fmt.signed or (word == 0 and not fmt.has_negative_zero)):
        return word
    return word ^ 2 ** (_width(fmt) - 1)


def _near(rng, fmt, exponent):
    """A positive value with about that exponent. Short and full mantissas make ties and carries."""
    least, largest = _exponents(fmt)
    m = fmt.mantissa_bits if isinstance(fmt, Format) else FIELDS[fmt][1]
    mantissa = rng.choice([0, 2**m - 1, 2 ** rng.randint(0, m) // 2, rng.getrandbits(m), rng.getrandbits(m)])
    value = (2**m + mantissa) * power_of_two(min(max(exponent, least), largest) - m)
    if isinstance(fmt, Format):
        return min(bisect_left(_ladder(fmt), value), fmt.largest_code)
    return ieee.from_fraction(value, fmt)


@cache
def _specials(fmt):
    """Infinities, NaNs of both kinds, a NaN that tf32 makes infinite, and the code that no cast gives."""
    if isinstance(fmt, Format):
        codes = [code for code in range(2**fmt.bits) if fmt.value(code).kind != "finite"]
        return codes or [2 ** (fmt.bits - 1)]
    width, m = FIELDS[fmt]
    words = [(2**width - 1) * 2**m + mantissa for mantissa in (0, 0, 0, 1, 2 ** (m - 2), 2 ** (m - 1))]
    return words + [_negated(word, fmt) for word in words]


def _words(rng, fmt, count, centre, window, style, minus):
    """A row in one of STYLES. `minus` is the share of negative signs."""
    least, largest = _exponents(fmt)

    def word(first):
        if style == "zeros" or (style == "sparse" and rng.random() < 0.7) or rng.random() < 0.05:
            return 0
        low, high = {
            "spread": (centre - window - 3, centre + 2),
            "edge": (centre, centre) if first else (centre - window - 2, centre - window + 1),
            "any": (least, largest),
            "least": (least, least + rng.choice([0, 3, 25])),
            "largest": (largest - 1, largest),
        }.get(style, (centre - 1, centre + 1))
        return _near(rng, fmt, rng.randint(low, high))

    lead = rng.randint(0, 3)
    words = [word(k % 8 == lead) for k in range(count)]
    return [_negated(x, fmt) if rng.random() < minus else x for x in words]


def _matrix(rng, layout, shape, centres, window, pairs, opposite, specials):
    def spoil(words, fmt, chance):
        while specials and words and rng.random() < chance:
            words[rng.randrange(len(words))] = rng.choice(_specials(fmt))
        return words

    (m, k), fmt, codes = shape, layout.element, []
    for _ in range(m):
        words = _words(rng, fmt, k, centres[0], window, rng.choice(STYLES), rng.choice([0, 0.5, 0.5, 1]))
        for i, j in pairs:
            words[j] = _negated(words[i], fmt) if opposite else words[i]
        codes.append(spoil(words, fmt, 0.4))
    if layout.scale_format is None:
        return Matrix(_array(codes, fmt, k), [oracle.Operand(fmt, words) for words in codes])

    rows, block = (max(size, 1) if x == -1 else x for size, x in zip(shape, layout.block, strict=True))
    fmt, count, scales = layout.scale_format, -(-k // block), []
    for _ in range(-(-m // rows)):
        style = rng.choice(["near", "near", rng.choice(STYLES)])
        words = _words(rng, fmt, count, centres[1], window, style, rng.choice([0, 0, 0.3]))
        scales.append(spoil(words[:1] * count if rng.random() < 0.3 else words, fmt, 0.15))
    g = ieee.from_bits(_near(rng, "float32", rng.choice([0, 0, -9, rng.randint(-100, 100)]))).magnitude
    G = DECODES[layout.decode](g)
    tensor = rq.QuantizedTensor.from_codes(
        _array(codes, None, k),
        _array(scales, fmt if fmt == "float32" else None, count),
        _recipe(layout),
        global_scale=np.float32(g) if _recipe(layout).global_scale else None,
    )
    operands = [oracle.Operand(layout.element, codes[i], fmt, scales[i // rows], block, G) for i in range(m)]
    return Matrix(tensor, operands)


def _addend(rng, a, b, output, centre, window, specials):
    """Zero, special, near the products or the edge of their window, or such as to cancel their sum."""
    choice = rng.random()
    if specials and choice < 0.15:
        return rng.choice(_specials(output))
    if choice > 0.85:
        return _negated(oracle.exact_dot(a, b, 0, output).bits, output) ^ rng.choice([0, 0, 1])
    style = rng.choice(["zeros", "zeros", "near", "near", "near", "near", "least", "largest", "any"])
    centre += rng.choice([0, 0, -window, window, window + 8, rng.randint(-window - 2, window + 2)])
    return _words(rng, output, 1, centre, window, style, 0.5)[0]
