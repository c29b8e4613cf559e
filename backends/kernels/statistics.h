/* The scalar arithmetic of observers and quantizers (spec 5.1 to 5.3), for C99, C++ and NVRTC. It goes after
 * arithmetic.h, and keeps its rules: float32 travels as bits, and only rq_mul, rq_div and rq_add compute with it. */
#ifndef RQ_STATISTICS_H
#define RQ_STATISTICS_H

/* ---- 5.1. A number's key is a signed integer that orders like it, with -0 below +0. A NaN lies beyond the
 * infinity of its sign, so it shows in the least key or in the greatest. Each function is its own inverse ---- */

RQ_FN short rq_key16(rq_u16 raw) { return (short)(raw ^ (((short)raw >> 15) & 0x7FFF)); }
RQ_FN rq_i32 rq_key32(rq_u32 raw) { return (rq_i32)raw ^ (((rq_i32)raw >> 31) & 0x7FFFFFFF); }
RQ_FN rq_i64 rq_key64(rq_u64 raw) { return (rq_i64)raw ^ (((rq_i64)raw >> 63) & 0x7FFFFFFFFFFFFFFFll); }

/* ---- 5.2. The bin of x, or `count` if x is not counted. `count` is at most 2^24 ---- */

RQ_FN rq_i32 rq_bin(rq_u32 x, rq_u32 factor, rq_u32 divisor, rq_i32 count, int skip_zeros) {
  const rq_i32 position = rq_size(rq_div(rq_mul((rq_u32)rq_size(x), factor), divisor));
  /* Limited first, since the conversion of a large number is undefined. A subnormal gives 0, flushed or not. */
  const rq_i32 bin = (rq_i32)rq_float((rq_u32)rq_imin(position, (rq_i32)rq_power_of_two(24)));
  return rq_is_finite(x) & (rq_size(x) >= skip_zeros) ? rq_imin(bin, count - 1) : count;
}

/* ---- 5.3, steps 1 to 5. The caller narrows the result, which also gives every NaN one pattern ---- */

enum { RQ_ROUND_NONE, RQ_ROUND_INTEGER, RQ_ROUND_E4M3 };

/* From 2^23 on, float32 holds only integers, so adding that makes the adder do the rounding. */
RQ_FN rq_u32 rq_rint(rq_u32 v) {
  const rq_u32 anchor = rq_power_of_two(23), size = (rq_u32)rq_size(v);
  return (rq_i32)size < (rq_i32)anchor ? rq_add(rq_add(size, anchor), anchor | RQ_SIGN) | (v & RQ_SIGN) : v;
}

RQ_FN rq_u32 rq_through_e4m3(rq_u32 v) {
  const rq_cast c = {{RQ_FN_NAN, 8, 1, 3, -6, 0x7E}, RQ_TIES_EVEN, 1, RQ_KEEP, 0x43E00000, 0x43E00000, 0x7F, 0x80};
  return rq_decode(rq_encode(v, c), c.format);
}

RQ_FN rq_u32 rq_through_float16(rq_u32 v) { return rq_from_float16(rq_to_float16(v)); }

/* a < b as IEEE 754 has it: false for a NaN, and for two zeros. */
RQ_FN rq_i32 rq_signed_size(rq_u32 x) { return x & RQ_SIGN ? -rq_size(x) : rq_size(x); }
RQ_FN int rq_below(rq_u32 a, rq_u32 b) { return !rq_is_nan(a) & !rq_is_nan(b) & (rq_signed_size(a) < rq_signed_size(b)); }

RQ_FN rq_u32 rq_scale_round_clamp(rq_u32 x, rq_u32 multiplier, rq_u32 divisor, rq_u32 low, rq_u32 high,
                                  const int rounding, const int half_division) {
  rq_u32 v = rq_mul(x, multiplier);
  if (rounding == RQ_ROUND_INTEGER) v = rq_rint(v);
  if (rounding == RQ_ROUND_E4M3) v = rq_through_e4m3(v);
  v = rq_below(high, v) ? high : v;
  v = rq_below(v, low) ? low : v;
  if (half_division) {
    const int fits = rq_below(divisor, 0x477FE001u); /* at most 65504 */
    v = fits ? rq_through_float16(v) : v;
    divisor = fits ? rq_through_float16(divisor) : divisor;
  }
  v = rq_div(v, divisor);
  return rounding == RQ_ROUND_E4M3 && rq_size(x) < (rq_i32)rq_power_of_two(-24) ? 0 : v;
}

/* The same for float64, with the NaN already made positive and quiet. No GPU flushes float64, and there is no
 * sum here to fuse. */
#ifdef __CUDACC__
RQ_FN rq_u64 rq_bits64(double x) { return (rq_u64)__double_as_longlong(x); }
RQ_FN double rq_double(rq_u64 bits) { return __longlong_as_double((rq_i64)bits); }
RQ_FN double rq_rint64(double x) { return rint(x); }
#else
#include <math.h>
RQ_FN rq_u64 rq_bits64(double x) { rq_u64 bits; RQ_COPY(&bits, &x, 8); return bits; }
RQ_FN double rq_double(rq_u64 bits) { double x; RQ_COPY(&x, &bits, 8); return x; }
RQ_FN double rq_rint64(double x) { return rint(x); }
#endif

RQ_FN rq_u64 rq_scale_round_clamp64(rq_u64 raw, rq_u64 multiplier, rq_u64 divisor, rq_u32 low, rq_u32 high,
                                    const int rounding) {
  const double x = rq_double(raw), tiny = 1.0 / 16777216;
  const double least = rq_double(rq_to_float64(low)), greatest = rq_double(rq_to_float64(high));
  double v = x * rq_double(multiplier);
  if (rounding == RQ_ROUND_INTEGER) v = rq_rint64(v);
  if (rounding == RQ_ROUND_E4M3) v = rq_double(rq_to_float64(rq_through_e4m3(rq_from_float64_to_odd(rq_bits64(v)))));
  v = v > greatest ? greatest : v;
  v = v < least ? least : v;
  v = v / rq_double(divisor);
  if (rounding == RQ_ROUND_E4M3 && -tiny < x && x < tiny) return 0;
  return v == v ? rq_bits64(v) : 0x7FF8000000000000ull;
}

#endif
