"""The usual designs of a cast, a decoder and a scale of powers of two.

Each line defines a name, and a name with several lines may be worked out in any of those ways. The last name
is the result. A way that is not right for a format is left out for it.

Every design knows `m`, the format's mantissa bits, and its `bias`, `width`, `sign_bit`, `last` finite code
and `top` value.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    """`signed`: the result is whole. Otherwise it is a magnitude, which is still to be given its sign."""

    words: str
    lines: str
    signed: bool = False


# A cast knows the `input`'s magnitude, whether it is `negative`, and the right `magnitude` code. It may hold
# its input to a `ceiling` and its shifts to a `limit`.
_UNPACKING = """
size = min(input, ceiling)
bits = bits_of(size)
word = bits | (negative << 31)
field = (word >> 23) & 0xFF
field = bits >> 23
"""
_BIASED = """
exponent = max(field, 1) - 127 + bias
exponent = field - (127 - bias)
underflow = max(1 - exponent, 0)
binade = max(exponent - 1, 0)
binade = max(exponent, 1) - 1
binade = exponent + underflow - 1
"""
_UNBIASED = """
unbiased = field - 127
unbiased = max(field, 1) - 127
clamped = max(unbiased, 1 - bias)
exponent = unbiased + bias
underflow = clamped - unbiased
binade = clamped - (1 - bias)
binade = clamped + bias - 1
"""
_SHIFTING = """
fraction = bits & 0x7FFFFF
significand = where(field > 0, fraction | (1 << 23), fraction)
significand = fraction | (1 << 23)
significand = fraction + ((field != 0) << 23)
shift = min(23 - m + underflow, limit)
kept = significand >> shift
odd = kept & 1
guard = (significand >> (shift - 1)) & 1
sticky = (significand & ((1 << (shift - 1)) - 1)) != 0
sticky = ((significand >> (shift - 2)) & 1) | ((significand & ((1 << (shift - 2)) - 1)) != 0)
rest = significand & ((1 << shift) - 1)
rest = significand - (kept << shift)
half = 1 << (shift - 1)
half = (1 << shift) >> 1
up = guard & (sticky | odd)
up = (rest > half) | ((rest == half) & odd)
up = rest + odd > half
jammed = (significand >> (shift - 2)) | (significand & ((1 << (shift - 2)) - 1) != 0)
steps = kept + up
steps = (jammed + 1 + ((jammed >> 2) & 1)) >> 2
steps = (significand + half - 1 + odd) >> shift
carry = steps >> (m + 1)
mantissa = (steps >> carry) & ((1 << m) - 1)
code = (binade << m) + steps
code = (binade << m) + kept + up
code = where(underflow > 0, steps, (exponent << m) + steps - (1 << m))
code = where(underflow > 0, steps, ((exponent + carry) << m) | mantissa)
code = (where(steps >> m != 0, binade + 1 + carry, 0) << m) | mantissa
code = ((binade + (kept >> m)) << m | kept & ((1 << m) - 1)) + up
"""
_ADDING = """
dropped = 23 - m
odd = (bits >> dropped) & 1
half = 1 << (dropped - 1)
normal = (bits - ((127 - bias) << 23) + (half - 1) + odd) >> dropped
normal = ((bits + (half - 1) + odd) >> dropped) - ((127 - bias) << m)
normal = (bits + odd + (half - 1) - ((127 - bias) << 23)) >> dropped
magic = 2.0 ** (24 - bias - m)
subnormal = bits_of(size + magic) - bits_of(magic)
subnormal = bits_of(size + magic) & ((2 << m) - 1)
subnormal = rint(size * 2.0 ** (bias + m - 1))
subnormal = rint(size / 2.0 ** (1 - bias - m))
code = where(size < 2.0 ** (1 - bias), subnormal, normal)
code = where(field < 128 - bias, subnormal, normal)
"""
_GUARDING = """
dropped = 23 - m
exponent = field - 127 + bias
underflow = min(max(1 - exponent, 0), limit)
fraction = bits & 0x7FFFFF
significand = fraction | (1 << 23)
aligned = significand >> underflow
lost = significand & ((1 << underflow) - 1) != 0
lost = aligned << underflow != significand
mantissa = (aligned >> dropped) & ((1 << m) - 1)
mantissa = (aligned & 0x7FFFFF) >> dropped
guard = (aligned >> (dropped - 1)) & 1
sticky = (aligned & ((1 << (dropped - 1)) - 1) != 0) | lost
up = guard & (sticky | (mantissa & 1))
rounded = mantissa + up
carry = rounded >> m
stored = max(exponent, 0)
stored = where(aligned >> 23 != 0, exponent, 0)
code = ((stored << m) | mantissa) + up
code = ((stored + carry) << m) | (rounded & ((1 << m) - 1))
code = (stored << m) + rounded
"""
_PACKING = """
rounded = value_of(magnitude)
exponent = max(floor_log2(rounded), 1 - bias)
exponent = floor_log2(max(rounded, 2.0 ** (1 - bias)))
is_normal = rounded >= 2.0 ** (1 - bias)
significand = ldexp(rounded, m - exponent)
significand = rounded / 2.0 ** (exponent - m)
mantissa = significand & ((1 << m) - 1)
mantissa = significand - (1 << m)
mantissa = (rounded / 2.0**exponent - 1) * 2**m
mantissa = (bits_of(rounded) >> (23 - m)) & ((1 << m) - 1)
field = exponent + bias
field = (bits_of(rounded) >> 23) - 127 + bias
subnormal = rounded / 2.0 ** (1 - bias - m)
code = where(is_normal, (field << m) | mantissa, subnormal)
code = where(is_normal, field * 2**m + mantissa, subnormal)
code = (where(is_normal, field, 0) << m) | mantissa
code = (where(is_normal, field, 0) << m) + where(is_normal, mantissa, significand)
"""
_MAGIC = """
power = max(bits & 0x7F800000, (128 - bias) << 23)
magic = as_float(power + ((23 - m) << 23))
steps = bits_of(size + magic) & ((4 << m) - 1)
steps = bits_of(size + magic) - bits_of(magic)
code = ((power - ((128 - bias) << 23)) >> (23 - m)) + steps
"""
_COUNTING = """
exponent = max(floor_log2(size), 1 - bias)
exponent = floor_log2(max(size, 2.0 ** (1 - bias)))
exponent = max(field - 127, 1 - bias)
step = 2.0 ** (exponent - m)
step = max(as_float(bits & 0x7F800000) * 2.0 ** (0 - m), 2.0 ** (1 - bias - m))
scaled = size / step
scaled = ldexp(size, m - exponent)
scaled = size * 2.0 ** (m - exponent)
kept = floor(scaled)
rest = scaled - kept
steps = rint(scaled)
steps = floor(scaled + 0.5) - ((rest == 0.5) & (floor(scaled + 0.5) % 2 == 1))
steps = kept + ((rest > 0.5) | ((rest == 0.5) & (kept % 2 == 1)))
rounded = steps * step
normal = (bits_of(rounded) >> (23 - m)) - ((127 - bias) << m)
code = ((exponent + (bias - 1)) << m) + steps
code = ((exponent + 1 + (bias - 2)) << m) + steps
code = (exponent - (1 - bias)) * 2**m + steps
code = ((exponent + bias) << m) + steps - (1 << m)
code = (exponent + bias - 1) * (1 << m) + steps
code = ((exponent + bias) << m) + (steps - (1 << m))
code = (where(steps < 1 << m, 0, exponent + bias + (steps >> (m + 1))) << m) | (steps & ((1 << m) - 1))
code = code_below(rounded)
code = where(rounded < 2.0 ** (1 - bias), rounded * 2.0 ** (bias + m - 1), normal)
code = half_bits(rounded / 2.0 ** (15 - bias)) >> (10 - m)
code = bits_of(rounded * 2.0 ** (bias - 127)) >> (23 - m)
"""
_THROUGH_HALF = """
half = half_bits_to_odd(size * 2.0 ** (bias - 15))
odd = (half >> (10 - m)) & 1
code = (half + ((1 << (9 - m)) - 1) + odd) >> (10 - m)
"""
_SEARCHING = """
below = min(code_below(size), last - 1)
low = value_of(below)
high = value_of(below + 1)
odd = below % 2 == 1
odd = below & 1
fraction = (size - low) / (high - low)
middle = (low + high) / 2
middle = low + (high - low) * 0.5
up = (fraction > 0.5) | ((fraction == 0.5) & odd)
up = (size > middle) | ((size == middle) & odd)
up = (size - low > high - size) | ((size - low == high - size) & odd)
code = below + up
"""
_SIGNING = """
sign = negative << (width - 1)
sign = (word >> (32 - width)) & sign_bit
sign = (word >> 31) << (width - 1)
sign = (word & 0x80000000) >> (32 - width)
sign = negative * sign_bit
code = sign | magnitude
code = sign + magnitude
code = negative << (width - 1) | magnitude
code = magnitude | negative << (width - 1)
code = magnitude + negative * sign_bit
"""
CASTS = (
    Design("a cast that shifts the significand", _UNPACKING + _BIASED + _SHIFTING),
    Design("a cast that shifts the significand", _UNPACKING + _UNBIASED + _SHIFTING),
    Design("a cast that adds half a step to the float32's bits", _UNPACKING + _ADDING),
    Design("a cast that counts steps in floating point", _UNPACKING + _COUNTING),
    Design("a cast that rounds by adding a power of two", _UNPACKING + _MAGIC),
    Design("a cast with guard and sticky bits", _UNPACKING + _GUARDING),
    Design("a cast that packs the rounded value", _PACKING),
    Design("a cast through float16", _UNPACKING + _THROUGH_HALF),
    Design("a cast that looks up the two neighbours", _UNPACKING + _SEARCHING),
    Design("a cast", _UNPACKING + _SIGNING, signed=True),
)

# A decoder knows the `code`, and what it is if it is `special`.
_FIELDS = """
unsigned = code & (sign_bit - 1)
field = (code >> m) & ((sign_bit >> m) - 1)
field = unsigned >> m
field = (code & (sign_bit - (1 << m))) >> m
field = unsigned // 2**m
mantissa = code & ((1 << m) - 1)
mantissa = unsigned - (field << m)
mantissa = code % 2**m
"""
_ARITHMETIC = """
fraction = mantissa / 2**m
fraction = mantissa / (1 << m)
significand = where(field > 0, mantissa + (1 << m), mantissa)
significand = mantissa | ((field != 0) << m)
normal = ldexp(1 + fraction, field - bias)
normal = (1 + fraction) * 2.0 ** (field - bias)
normal = ldexp(mantissa + (1 << m), field - bias - m)
subnormal = ldexp(fraction, 1 - bias)
subnormal = mantissa * 2.0 ** (1 - bias - m)
size = where(field > 0, normal, subnormal)
size = significand * 2.0 ** (max(field, 1) - bias - m)
size = ldexp(significand, max(field, 1) - (bias + m))
size = ldexp(significand / 2**m, max(field, 1) - bias)
size = (significand << (max(field, 1) - 1)) * 2.0 ** (1 - bias - m)
size = ((field > 0) + fraction) * 2.0 ** (max(field, 1) - bias)
"""
_ASSEMBLING = """
normal = as_float(((field + 127 - bias) << 23) | (mantissa << (23 - m)))
normal = as_float(((field + (127 - bias)) << 23) + (mantissa << (23 - m)))
normal = as_float((unsigned + ((127 - bias) << m)) << (23 - m))
normal = as_float((unsigned << (23 - m)) + ((127 - bias) << 23))
subnormal = mantissa / 2.0 ** (bias + m - 1)
subnormal = unsigned * 2.0 ** (1 - bias - m)
size = where(field == 0, subnormal, normal)
size = as_float(unsigned << (23 - m)) * 2.0 ** (127 - bias)
size = as_half(unsigned << (10 - m)) * 2.0 ** (15 - bias)
"""
_WIDENING = """
word = code << (16 - width)
size = as_half(word)
size = as_half((word & 0x8000) | ((word & 0x7FFF) >> (6 + m - width))) * 2.0 ** (15 - bias)
size = as_half(((code & sign_bit) << (16 - width)) | (unsigned << (10 - m))) * 2.0 ** (15 - bias)
size = as_float(((code & sign_bit) << (32 - width)) | (unsigned << (23 - m))) * 2.0 ** (127 - bias)
"""
_SPECIALS = """
value = where(code & (sign_bit - 1) > last, special, size)
value = where(unsigned > last, special, size)
value = where(abs(size) > top, special, size)
value = where(field == (sign_bit >> m) - 1, where(mantissa != 0, nan, infinity), size)
value = where((field == (sign_bit >> m) - 1) & (mantissa == (1 << m) - 1), nan, size)
value = size
"""
_LOOKING_UP = """
value = entry(code)
value = entry(code & ((1 << width) - 1))
value = entry(code & (sign_bit - 1)) * (1 - 2 * (code >> (width - 1)))
value = entry(code & (sign_bit - 1)) * (-1.0) ** (code >> (width - 1))
"""
_POWERS = """
reciprocal = as_float((254 - code) << 23)
reciprocal = 2.0 ** (127 - code)
size = 2.0 ** (code - 127)
size = ldexp(1.0, code - 127)
size = as_float(where(code > 0, code << 23, 1 << 22))
size = as_float(max(code << 23, 0x400000))
size = where(code > 253, 2.0 ** 127, 1 / reciprocal)
value = where(code == 0xFF, nan, size)
"""
DECODERS = (
    Design("a decoder that multiplies out the fields", _FIELDS + _ARITHMETIC + _SPECIALS),
    Design("a decoder that puts a float's bits together", _FIELDS + _ASSEMBLING + _SPECIALS),
    Design("a decoder that widens the code", _FIELDS + _WIDENING + _SPECIALS, signed=True),
    Design("a decoder that looks the code up", _LOOKING_UP, signed=True),
    Design("a decoder of powers of two", _POWERS, signed=True),
)

# A scale knows `amax`, and the exponent `emax` and the float32 mantissa `edge` of what that is divided by.
_EXPONENTS = """
bits = bits_of(amax)
field = bits >> 23
field = int32(bits >> 23)
field = (bits >> 23) & 0xFF
field = (bits & 0x7F800000) >> 23
field = floor_log2(amax) + 127
above = (bits & 0x7FFFFF) > edge
exponent = field - 127 - emax
exponent = field - 127 - emax + above
exponent = (((bits + (0x7FFFFF - edge)) >> 23) & 0xFF) - 127 - emax
code = min(max(exponent, -127), 127) + 127
code = min(max(exponent + 127, 0), 254)
code = max(exponent + 127, 0)
code = max(field - emax, 0)
code = min(max(field - emax, 0), 254)
code = min(max(int32(field - emax), 0), 254)
code = min(max(field - emax + above, 0), 254)
"""
SCALES = (Design("a scale from amax's exponent", _EXPONENTS, signed=True),)
