"""Seeded users' recipes that mix every feature of chapter 3, as the fields of a file. Each is legal."""

import random
import re

from tests import oracle
from tests.reference.stimulus import OTHER_FORMATS, OTHER_TABLES, fields_of

FLOAT_TYPES = ["float32", "float16", "bfloat16", "input"]
CONSTANTS = ["0", "0.5", "1", "2", "3", "7.5", "-8", "0.1", "1e-10", "0x1.8p-6", "448", "Q", "P", "L"]
STATISTICS = ["a", "lo", "hi", "m"]
SCALE_INPUTS = [
    "a / Q",
    "a / P",
    "nonzero(a / Q, 1)",
    "m / -8",
    "-m / Q",
    "(hi - lo) / (Q - L)",
    "(max(hi, 0) - min(lo, 0)) / (Q - L)",
    "w(a / 7.5)",
    "flush(a / Q, 0x1p-6)",
    "max(abs(lo), hi) * (1 / Q)",
    "min(lo, -hi) / Q",
]
EXACT_INPUTS = ["exact(a / Q)", "exact(a / P)", "exact(a / 3.5)", "exact(a / 0.1)"]


def uses(text, *symbols):
    return not set(re.findall(r"\w+", text or "")).isdisjoint(symbols)


def expression(rng, symbols, depth, functions=True):
    """Any text at all in these symbols. Its brackets are left to chance, so that precedence matters."""
    if depth == 0:
        rare = ["inf", "FLT_MAX", "1e-44"] if rng.random() < 0.1 else []
        return rng.choice(symbols if symbols and rng.random() < 0.65 else rare or CONSTANTS)
    u, v = (expression(rng, symbols, rng.randrange(depth), functions) for _ in range(2))
    forms = [f"{u} {operator} {v}" for operator in "+-*/"] + [f"({u} + {v})", f"({u} / {v})", f"-{u}"]
    if functions:
        forms += [f"{name}({u}, {v})" for name in ("min", "max", "nonzero", "flush")]
        forms += [f"{name}({u})" for name in ("abs", "square", "w")]
    return rng.choice(forms)


def lengthened(rng, text, symbols, functions=True):
    """`text`, at times with more steps of the kinds that x and q may go through."""
    while rng.random() < 0.25 and len(text) < 70:
        u = f"({expression(rng, symbols, rng.randrange(2), functions)})"
        forms = [f"({text}) {operator} {u}" for operator in "+-*/"]
        forms += [f"{u} + ({text})", f"{u} * ({text})", f"-({text})", *[f"w({text})"] * 2 * functions]
        text = rng.choice(forms)
    return text


def random_element(rng):
    own = [name for name, fmt in OTHER_FORMATS.items() if fmt.has_zero]
    floats = [name for name, fmt in oracle.FORMATS.items() if fmt.has_zero and not fmt.is_integer]
    integers = [name for name, fmt in oracle.FORMATS.items() if fmt.is_integer]
    kinds = [floats, floats, integers, integers, list(oracle.P3109), ["nf4", *OTHER_TABLES], own]
    return fields_of(rng.choice(rng.choice(kinds)))


def random_scale_format(rng):
    usual = ["e8m0", "e8m0", "e4m3", "e5m2", "e4m3fnuz", "e3m2", "uint8", "int8_q6", "binary8p4ue"]
    kinds = [FLOAT_TYPES] * 3 + [usual] * 3 + [list(oracle.P3109), list(OTHER_FORMATS)]
    return fields_of(rng.choice(rng.choice(kinds)))


def scale_fields(rng, shared):
    """How a block gets its scale. `shared` is g and A, where the recipe has them."""
    fields = {"scale_format": random_scale_format(rng)}
    fmt = oracle.general.storage(fields["scale_format"], "float32")
    texts = []
    for _ in range(rng.choice([1, 1, 1, 2, 3, 5])):
        text = rng.choice(SCALE_INPUTS) if rng.random() < 0.85 else expression(rng, STATISTICS + shared, 3)
        if texts and rng.random() < 0.7:
            text = f"({texts[0]}) * {rng.choice([0.5, 0.875, 1, 1.5, -1])}"
        elif shared:
            text = f"({text}) / g"
        texts.append(text if texts else lengthened(rng, text, STATISTICS + shared))
    if isinstance(fmt, str):
        fields["zero_scale"] = rng.choice([None, "epsilon"])
    else:
        fields["scale_rounding"] = rng.choice(oracle.ALL_MODES)
        if fmt.has_zero and rng.random() < 0.4:
            fields["zero_scale"] = float(fmt.magnitude(rng.randint(1, fmt.largest_code)))
        if not fmt.has_zero and rng.random() < 0.5:
            texts[rng.randrange(len(texts))] = rng.choice(EXACT_INPUTS)
            fields["scale_rounding"] = rng.choice(oracle.MODES[3:])
    return fields | {"scale_input": texts if len(texts) > 1 else texts[0]}


def element_fields(rng, shared, scales):
    """From x to y and from q to its value, with a zero point or not. `scales` is S, and t if allowed."""
    known, fields = [*STATISTICS, *scales, *shared], {}
    step, stored = (f"({name} * g)" if shared else name for name in (rng.choice(scales), "S"))
    y = rng.choice(
        [f"x / {step}", f"x / nonzero({step}, inf)", f"x * (1 / {step})", f"w(x / {step})", "x * (Q / a)"]
    )
    value, decoding = rng.choice([f"q * {stored}", f"{stored} * q"]), ["S", *shared]
    if rng.random() < 0.5:
        usual = [f"L - min(lo, 0) / {step}", f"-lo / {step}", f"w(L - w(lo / {step}))", "lo", "1.5"]
        fields["zero_point"] = rng.choice(usual) if rng.random() < 0.8 else expression(rng, known, 2)
        value = rng.choice([f"(q - z) * {stored}", f"q * {stored} + z"])
        decoding.append("z")
        if rng.random() < 0.5:
            fields["adds_zero_point"] = True
        else:
            fields["zero_point_format"] = rng.choice([None, None, None, *FLOAT_TYPES])
            y = rng.choice([f"{y} + z", f"w({y} + z)", f"(x - z) / {step}", f"(x - lo) / {step} + 0.5"])
            known.append("z")
    fields["element_input"] = lengthened(rng, y, known)
    return fields | {"decode": lengthened(rng, value, decoding, functions=False)}


def random_recipe(seed):
    rng = random.Random(seed)
    fields = {"name": f"random-{seed}", "element": random_element(rng)}
    element, shared = oracle.get_format(fields["element"]), []
    fields["block"] = rng.choice([1, 3, 4, 8, 16, -1, -1, "tensor", [2, 4], [3, -1], [-1, 2]])
    if rng.random() < 0.35:
        usual = ["A / (Q * 448)", "A / 4", "w(A * 0.001)", "A - 1", expression(rng, ["A"], 2)]
        fields["global_scale"], shared = rng.choice(usual), ["g", "A"]
        if isinstance(fields["block"], int) and rng.random() < 0.6:
            fields["global_block"] = "row"
    if rng.random() < 0.25:
        fields["transform"] = "".join(rng.choices("+-", k=rng.choice([2, 2, 4, 8, 16])))

    fields |= scale_fields(rng, shared)
    scales = ["S"] if "exact" in str(fields["scale_input"]) else ["S", "t"]
    fields |= element_fields(rng, shared, scales)
    if isinstance(fields["scale_input"], list):
        known = ["x", "q", *STATISTICS, *scales, *shared, *["z"] * ("zero_point" in fields)]
        miss = f"{fields['decode']} - x"
        usual = [f"abs({miss})", f"square({miss})", miss, f"q * {scales[-1]} - x"]
        fields["error"] = rng.choice([*usual, f"abs(q * S - x) * ({expression(rng, known, 2)})"])

    if not isinstance(element, oracle.Table):
        modes = [*oracle.ALL_MODES, "ties_even", *["stochastic"] * 2 * ("error" not in fields)]
        fields["rounding"] = rng.choice(modes)
    fields["saturate"] = rng.random() < 0.7
    if element.has_negative_zero:
        fields["zero_sign"] = rng.choice(["keep", "below_zero", "not_above_zero", "positive"])
    later = ("scale_input", "zero_point", "element_input", "error", "decode")
    if any(uses(str(fields.get(field)), "A") for field in later):
        fields["amax_from_global"] = rng.choice(["g * 4", "2688 / g", "g * Q / 3"])
    return {field: value for field, value in fields.items() if value is not None}
