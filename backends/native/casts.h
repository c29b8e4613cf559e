/* Casts beside those of arithmetic.h: shorter forms that a CPU's conversions allow, and stochastic rounding. */

/* For an integer format, converting to an int truncates, and also gives the two's complement. */
RQ_FN int rq_can_convert(const rq_cast c) {
  return c.format.kind == RQ_INTEGER && rq_can_round_by_adding(c) && (c.rounding == RQ_TOWARD_ZERO || c.rounding == RQ_TIES_AWAY);
}

/* x in whole steps, or 0 for a NaN. The float32 just below a half takes ties, and nothing less, to the next step. */
RQ_FN rq_i32 rq_converted_steps(rq_u32 x, const rq_cast c) {
  const rq_u32 limited = (rq_u32)rq_imin(rq_size(x), rq_imax(c.ceiling, c.negative_ceiling));
  rq_u32 size = rq_mul(limited, rq_power_of_two(c.format.mantissa_bits - c.format.emin));
  rq_i32 steps;
  if (c.rounding == RQ_TIES_AWAY) size = rq_add(size, 0x3EFFFFFFu);
  steps = (rq_i32)rq_float(size | (x & RQ_SIGN));
  steps = rq_imin(rq_imax(steps, -rq_round_by_adding(c.negative_ceiling, 1, c)), c.format.max_code);
  return rq_is_nan(x) ? 0 : steps;
}

/* As rq_encode and rq_rounded_value. */
RQ_FN rq_u32 rq_quick_code(rq_u32 x, const rq_cast c) {
  if (rq_can_convert(c) && !c.nan_code) return (rq_u32)rq_converted_steps(x, c) & ((1u << c.format.bits) - 1);
  return rq_encode(x, c);
}

#ifdef RQ_SCALING_H
RQ_FN rq_u32 rq_quick_value(rq_u32 x, const rq_cast c) {
  if (!rq_can_convert(c)) return rq_rounded_value(x, c);
  return rq_mul(rq_bits((float)rq_converted_steps(x, c)), rq_power_of_two(c.format.emin - c.format.mantissa_bits));
}
#endif

/* ---- A recipe's commonest cast, partly in lanes of 16 and 8 bits: to a signed float, with ties to even, saturating ---- */

#ifdef RQ_AVX

RQ_FN int rq_can_cast_to_bytes(const rq_cast c) {
  return c.format.kind != RQ_INTEGER && c.format.is_signed && c.rounding == RQ_TIES_EVEN && c.saturate &&
         c.zero_sign != RQ_NOT_ABOVE_ZERO && rq_can_round_by_adding(c) && rq_can_pack_bytes(c.format.bits);
}

/* y, or +0 wherever the code is 0 whatever the sign. */
RQ_FN rq_u32 rq_cleaned(rq_u32 y, const rq_cast c) {
  return (c.zero_sign == RQ_BELOW_ZERO ? __builtin_islessgreater(rq_float(y), 0) : !rq_is_nan(y)) ? y : 0;
}

/* Magnitude codes times 2^(7 - m), as rq_round_by_adding finds them. The sum has its exponent in its upper 16 bits and
 * the steps in the lower, so one instruction adds the two. The anchor's own low bits take away the least exponent. */
RQ_FN rq_vi rq_scaled_codes(rq_vi y, const rq_cast c) {
  const int m = c.format.mantissa_bits;
  const rq_i32 lowest = (rq_i32)rq_power_of_two(c.format.emin), least = (rq_i32)rq_anchor(0, c.format);
  const rq_vi held = rq_min32(y & (rq_i32)RQ_MAGNITUDE, rq_all(c.ceiling));
  const rq_vi anchor = rq_max32(held & (rq_i32)RQ_INFINITY, rq_all(lowest)) + (least - lowest + 0x10000 - (least >> (23 - m)));
  return rq_join_shorts((rq_vi)((rq_vf)held + (rq_vf)anchor), rq_all(0x10000 + (128 >> m)));
}

/* The codes of RQ_BYTES cleaned numbers. Packing with signed saturation keeps their signs. */
RQ_FN rq_vi rq_cast_to_bytes(const rq_u32 *y, const rq_cast c) {
  rq_vi sizes[2], signs[2], codes, sign;
  RQ_UNROLL for (int h = 0; h < 2; h++) {
    const rq_vi a = rq_get(y + 2 * h * RQ_N), b = rq_get(y + (2 * h + 1) * RQ_N);
    sizes[h] = (rq_vi)((rq_vs)rq_to_shorts(rq_scaled_codes(a, c), rq_scaled_codes(b, c)) >> (7 - c.format.mantissa_bits));
    signs[h] = rq_to_signed_shorts(a, b);
  }
  codes = rq_to_bytes(sizes[0], sizes[1]);
  sign = rq_to_signed_bytes(signs[0], signs[1]) >> (8 - c.format.bits) & (rq_i32)(0x01010101u << (c.format.bits - 1));
  codes |= c.zero_sign == RQ_POSITIVE ? sign & (rq_vi)((rq_vb)codes > 0) : sign;
  return RQ_SHUFFLE(codes, codes, RQ_IN_ORDER, 4);
}

#endif

/* ---- Stochastic rounding (2.7) ---- */

/* Each r, of `width` bits in an integer of `size` bytes, as r / 2^width in units of 2^-32. Zeros fill the last run. */
RQ_FN void rq_read_noise(const char *from, rq_i64 size, rq_i64 width, rq_u32 *restrict to, int count) {
  rq_u64 spare[RQ_BUFFER] RQ_ALIGNED;
  const void *r = rq_pad_tile(from, count, RQ_RUN, (unsigned)size, spare);
  const int shift = 32 - (int)width;
  rq_prefetch(from, count * size, (int)(count * size));
#define RQ_WIDEN(type) \
  if (size == sizeof(type)) for (int i = 0; i < rq_whole_runs(count); i++) to[i] = (rq_u32)((const type *)r)[i] << shift
  RQ_WIDEN(rq_u8);
  RQ_WIDEN(rq_u16);
  RQ_WIDEN(rq_u32);
  RQ_WIDEN(rq_u64);
}

/* The neighbour of x that `random` chooses among the format's values, which here have no upper limit. A cast with ties to
 * even then gives its code, and does the overflow of 2.7. Where the neighbour is 0 and x is not, the least subnormal
 * stands for it, as a cast may tell those two apart.
 *
 * `dropped` bits of x lie below the format's step. From one step up, r is added to them and they are cleared. Below one
 * step, they are the whole significand, and x goes up if their sum with r carries out of a word. */
#define RQ_ROUND_AT_RANDOM(name, word, precision, bias)                                                         \
  RQ_FN word name(word x, rq_u32 random, const rq_format f) {                                                   \
    const int bits = 8 * sizeof(word);                                                                          \
    const word one = 1, sign = x >> (bits - 1) << (bits - 1), size = x ^ sign, r = (word)random << (bits - 32); \
    const rq_i32 field = (rq_i32)(size >> precision), exponent = rq_imax(field, 1);                             \
    const rq_i32 dropped = rq_imax(field, f.emin + bias) - exponent + precision - f.mantissa_bits;              \
    const rq_i32 below = rq_imin(dropped, precision), beyond = rq_imax(dropped - precision - 1, 0);             \
    const word cleared = (size + (r >> (bits - below))) >> below << below;                                      \
    const word significand = (size - ((word)(exponent - 1) << precision)) << (bits - precision - 1);            \
    const word fraction = (significand >> (beyond & (bits - 1))) & -(word)(beyond < bits);                      \
    const word step = (word)rq_imax(f.emin - f.mantissa_bits + bias, 0) << precision;                           \
    const word small = -(word)(dropped > precision), nan = -(word)(size > (2 * bias + one) << precision);       \
    const word rounded = (cleared & ~small) | (step & -(word)(fraction > ~r) & small), least = size != 0;       \
    return (x & nan) | ((rounded > least ? rounded : least) & ~nan) | sign;                                     \
  }

RQ_ROUND_AT_RANDOM(rq_round_at_random, rq_u32, 23, 127)
RQ_ROUND_AT_RANDOM(rq_round_wide_at_random, rq_u64, 52, 1023)
