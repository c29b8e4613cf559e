"""Seeded users' recipes that mix every feature, and inputs that are hard for them."""

import numpy as np

import refquant as rq
from refquant.floats import narrow
from refquant.formats import DETERMINISTIC_ROUNDINGS, P3109_NAMES
from refquant.recipes.checks import WIDE_TYPES, ZERO_SIGNS

INTEGERS = ["int8", "uint8", "int4", "uint4", "int2", "uint2", "int8_q6"]
FLOATS = ["e2m1", "e3m2", "e4m3", "e5m2", "e4m3fnuz"]
NO_NAN = rq.Format("ue4m4", exponent_bits=4, mantissa_bits=4, bias=7, signed=False)
CONSTANTS = ["0", "0.5", "1", "3", "-8", "7.5", "1e-4", "Q", "L", "P"]
SCALES = ["a / Q", "m / L", "m / -8", "(hi - lo) / (Q - L)", "max(hi, -lo) / Q", "flush(a / Q, 0x1p-6)"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def expression(rng, names, depth=2):
    if not depth or rng.random() < 0.2:
        return pick(rng, names if rng.random() < 0.7 else CONSTANTS)
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})"]
    forms += ["nonzero({}, {})", "flush({}, {})", "abs({})", "square({})", "w({})"]
    return pick(rng, forms).format(*(expression(rng, names, depth - 1) for _ in range(2)))


def element(rng):
    if rng.random() < 0.2:
        count = pick(rng, [4, 8, 16, 32, 256])
        return rq.Format.from_table("table", np.sort(rng.choice(999, count, replace=False) - 400) / 77)
    return rq.get_format(pick(rng, pick(rng, [INTEGERS, INTEGERS, FLOATS, P3109_NAMES])))


def draw(rng):
    def maybe(chance, text, otherwise=None):
        return text if rng.random() < chance else otherwise

    fmt, names = element(rng), ["a", *pick(rng, [[], ["m"], ["lo", "hi"], ["lo", "hi", "m"]])]
    fields = {"element": fmt, "block": 32, "saturate": maybe(0.7, True, False)}
    fields["rounding"] = "ties_even" if fmt.table else pick(rng, ["ties_even", *DETERMINISTIC_ROUNDINGS])
    fields["zero_sign"] = pick(rng, ZERO_SIGNS) if fmt.has_negative_zero else "keep"
    fields["scale_format"] = scale = pick(rng, [*WIDE_TYPES, "input", "e4m3", "e8m0", NO_NAN, "binary8p3se"])
    if scale not in WIDE_TYPES:
        fields["scale_rounding"] = pick(rng, DETERMINISTIC_ROUNDINGS)
    if scale != "e8m0":
        fields["zero_scale"] = maybe(0.4, "epsilon" if scale in WIDE_TYPES else 0.5)
    if g := maybe(0.35, " * g", ""):
        fields["global_scale"] = pick(rng, ["8 / A", "8 / A", "2 - A"])
        fields["amax_from_global"] = maybe(0.5, pick(rng, ["8 / g", "-8 / g"]))
        fields["global_block"] = maybe(0.5, "row", "tensor")
        names += ["g", "A"] if fields["amax_from_global"] else ["g"]
    candidates = [maybe(0.6, f"({pick(rng, SCALES)}){g}", expression(rng, names)) for _ in range(3)]
    if scale == "e8m0" and rng.random() < 0.6:
        candidates[rng.integers(2)] = "exact(a / 3.5)"
        fields["scale_rounding"] = pick(rng, ["toward_zero", "toward_positive"])
    fields["scale_input"] = maybe(0.35, candidates, candidates[0])
    names += ["S", "t"]
    y = pick(rng, ["x / S", "x * (1 / nonzero(t, inf))", "w(x / S)", "x * (Q / a)", "(x - lo) / S"]) + g
    fields["decode"] = pick(rng, ["q * S", "(q - 8) * S", "q * S - S"]) + g.replace("*", "/")
    if rng.random() < 0.5:
        fields["zero_point"] = pick(rng, ["L - lo / S", "lo", expression(rng, names)])
        fields["decode"] = pick(rng, ["(q - z) * S", "q * S + z"])
        fields["adds_zero_point"] = adds = maybe(0.5, True, False)
        fields["zero_point_format"] = None if adds else maybe(0.5, pick(rng, WIDE_TYPES))
        y += "" if adds else " + z"
    fields["element_input"] = y + maybe(0.4, f" {pick(rng, '+-*/')} {expression(rng, names, 1)}", "")
    if isinstance(fields["scale_input"], list):
        error = f"{fields['decode']} - x"
        other = f"{pick(rng, ['min', 'max', 'flush'])}({error}, {expression(rng, [*names, 'x', 'q'])})"
        fields["error"] = pick(rng, [f"abs({error})", f"square({error})", other])
    fields["transform"] = maybe(0.3, "".join(rng.choice(list("+-"), 2 ** rng.integers(1, 9))))
    return fields


def random_recipe(seed):
    rng = np.random.default_rng(seed)
    while True:
        try:
            return rq.Recipe(f"random{seed}", **draw(rng))
        except rq.RefquantError:  # the fields contradict each other
            continue


def hard_values(rng, shape, dtype):
    """Stretches of normal values, of few values (so ties), of one sign, and of any bits at all."""
    size = int(np.prod(shape))
    kinds = [
        rng.standard_normal(size),
        rng.integers(-4, 5, size) * rng.choice([1.0, -1.0], size) * 0.375,
        rng.random(size) * rng.choice([-3, 3]),
        rng.standard_normal(size) * 2.0 ** rng.integers(-40, 10, size),
        rng.standard_normal(size) * 2.0 ** rng.choice([-146, -128, -20, 15, 124]),
        rng.choice([0.0, -0.0], size),
    ]
    kinds = [kind.astype(np.float32) for kind in kinds]
    kinds.append((rng.integers(0, 2**32, size, np.uint32) & 0xFF7FFFFF).view(np.float32))
    stretch = pick(rng, [64, 512, size])
    which = rng.choice([0, 0, 1, 1, 2, 3, 4, 5, 6], -(-size // stretch)).repeat(stretch)[:size]
    return narrow(np.choose(which, kinds).reshape(shape), np.dtype(dtype))
