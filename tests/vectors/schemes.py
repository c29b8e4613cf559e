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
