"""Formats and recipes that a user might define, chosen to be unlike the catalog's."""

import refquant as rq

MXFP4, NVFP4 = rq.get_recipe("mxfp4"), rq.get_recipe("nvfp4")

FORMATS = [
    rq.Format("e1m0", exponent_bits=1, mantissa_bits=0, bias=0),
    rq.Format("ue4m3", exponent_bits=4, mantissa_bits=3, bias=7, specials="fn", signed=False),
    rq.Format("uint3", exponent_bits=0, mantissa_bits=3, bias=0, signed=False),
    rq.Format("e2m2 far up", exponent_bits=2, mantissa_bits=2, bias=-120, specials="ieee"),
    rq.Format("e3m3 far down", exponent_bits=3, mantissa_bits=3, bias=120),
]

RECIPES = [
    MXFP4.replace(name="one lane", block=1),
    NVFP4.replace(name="one lane with g", block=1),
    MXFP4.replace(name="odd block", block=5, element="e2m3", rounding="toward_negative"),
    MXFP4.replace(name="three axes", block=(2, 3, 4), element="int4"),
    MXFP4.replace(name="columns", block=(-1, 1), element="e5m2", saturate=False),
    MXFP4.replace(name="unsigned", block=8, element=FORMATS[2]),
    NVFP4.replace(name="whole tensor with g", block="tensor"),
    NVFP4.replace(name="e5m2 scales", scale_format="e5m2", scale_rounding="toward_positive"),
    NVFP4.replace(name="constant g", global_scale="0.75"),
    NVFP4.replace(name="float32 scales with g", scale_format="float32"),
    NVFP4.replace(name="A in the scale", scale_input="(a / A) * 448", amax_from_global="g * 2688"),
    MXFP4.replace(name="constant scale", scale_input="2"),
]

UINT4, Q4, ROWS = (rq.get_recipe(name) for name in ("uint4_g128", "q4_0@ggml-0.21", "nvfp4@te-2.20-row"))
SQUARED = "square(q * (S * g) - x)"

# Mixes of §3.13 to §3.18 that the catalog lacks.
EXTENDED = [
    UINT4.replace(name="square with a zero point", block=(4, 4), scale_format="bfloat16"),
    UINT4.replace(name="two lanes", block=2, element="int2"),
    UINT4.replace(name="one lane with a zero point", block=1),
    UINT4.replace(name="float elements with a zero point", block=8, element="e2m3"),
    UINT4.replace(
        name="true range", block=8, scale_input="(hi - lo) / 15", zero_point="-lo / S", rounding="to_odd"
    ),
    Q4.replace(name="signed e4m3 scales", scale_format="e4m3", block=8),
    MXFP4.replace(
        name="table without zero", element=rq.Format.from_table("lopsided", [-3, -0.7, 0.2, 1.9]), block=8
    ),
    MXFP4.replace(name="p3109", element="binary4p2se", saturate=False, block=8),
    MXFP4.replace(name="runs of two blocks", transform="+--+-+++" * 2, block=8),
    MXFP4.replace(name="runs of eight", transform="+-++---+", block=16, element="e4m3"),
    UINT4.replace(name="runs across blocks", transform="+-++", block=6),
    UINT4.replace(name="runs in a row", transform="+-" * 64, block=-1),
    NVFP4.replace(name="runs in a square", transform="+++-", block=(4, 4)),
    ROWS.replace(name="rows and runs", transform="++-+" * 8),
    ROWS.replace(name="a row is one block", block=-1),
    NVFP4.replace(
        name="whole tensor searched",
        block="tensor",
        scale_input=["a / (6 * g)", "a / (5 * g)"],
        error=SQUARED,
    ),
    NVFP4.replace(
        name="rows searched",
        global_block="row",
        scale_input=[f"a / ({n} * g)" for n in (6, 4, 7)],
        error=SQUARED,
    ),
    UINT4.replace(
        name="range searched",
        block=8,
        scale_input=[f"nonzero((max(hi, 0) - min(lo, 0)) / {n}, 1)" for n in (15, 16)],
        error="abs((q - z) * S - x)",
    ),
]
