/* What the steps of a recipe share (spec 3.10, and 3.13 to 3.16). It follows arithmetic.h, and keeps its rules. */
#ifndef RQ_SCALING_H
#define RQ_SCALING_H

/* x as an integer that orders like its value, with -0 below +0. It is its own inverse. */
RQ_FN rq_i32 rq_order(rq_u32 x) { return (rq_i32)(x ^ ((0u - (x >> 31)) >> 1)); }
RQ_FN rq_u32 rq_lower(rq_u32 u, rq_u32 v) { return rq_order(v) < rq_order(u) ? v : u; }
RQ_FN rq_u32 rq_higher(rq_u32 u, rq_u32 v) { return rq_order(v) > rq_order(u) ? v : u; }

/* u < v, as IEEE 754 has it. */
RQ_FN int rq_less(rq_u32 u, rq_u32 v) {
  const int ordered = !rq_is_nan(rq_max(u, v));
  return ordered & (rq_rank(u) < rq_rank(v));
}

RQ_FN rq_u32 rq_sub(rq_u32 u, rq_u32 v) { return rq_add(u, v ^ RQ_SIGN); }
RQ_FN rq_u32 rq_signed_min(rq_u32 u, rq_u32 v) { return rq_is_nan(rq_max(u, v)) ? RQ_NAN : rq_lower(u, v); }
RQ_FN rq_u32 rq_signed_max(rq_u32 u, rq_u32 v) { return rq_is_nan(rq_max(u, v)) ? RQ_NAN : rq_higher(u, v); }
RQ_FN rq_u32 rq_abs(rq_u32 u) { return u & RQ_MAGNITUDE; }
RQ_FN rq_u32 rq_square(rq_u32 u) { return rq_mul(u, u); }
RQ_FN rq_u32 rq_flush_below(rq_u32 u, rq_u32 v) { return rq_less(rq_abs(u), v) ? 0 : u; }

/* A number other than NaN, as a float32 scale or zero point holds it. */
RQ_FN rq_u32 rq_limit(rq_u32 u) { return (rq_u32)rq_imin(rq_size(u), (rq_i32)RQ_MAX) | (u & RQ_SIGN); }

/* A code of an integer format, as a number of steps. */
RQ_FN rq_i32 rq_steps_of(rq_u32 code, const rq_format f) {
  return (rq_i32)(code & ((1u << f.bits) - 1)) - (f.is_signed ? (rq_i32)(code & 1u << (f.bits - 1)) * 2 : 0);
}

/* The code of y rounded to whole steps, plus `zero` steps (3.15). The cast's ceiling is at 2^bits steps. */
RQ_FN rq_u32 rq_encode_from(rq_u32 y, rq_i32 zero, const int least, const rq_cast c) {
  const int negative = (int)(y >> 31);
  const rq_i32 steps = rq_round_quickly(rq_imin(rq_size(y), c.ceiling), negative, c);
  const rq_i32 sum = rq_imin(rq_imax(zero + (negative ? -steps : steps), least), c.format.max_code);
  return rq_is_nan(y) ? 0 : rq_can_count_steps(c) ? rq_count_steps(y, zero, c) : (rq_u32)sum & ((1u << c.format.bits) - 1);
}

/* The value of y's code, for a cast that gives a NaN the code 0. Most casts need not make the code. */
RQ_FN rq_u32 rq_rounded_value(rq_u32 y, const rq_cast c) {
  const rq_i32 held = rq_held(y, c);
  rq_u32 size, sign = y & RQ_SIGN;
  if (!rq_can_round_by_adding(c) || c.rounding != RQ_TIES_EVEN || !c.saturate) return rq_decode(rq_encode(y, c), c.format);
  size = rq_sub(rq_add((rq_u32)held, rq_anchor(held, c.format)), rq_anchor(held, c.format));
  if (c.zero_sign == RQ_BELOW_ZERO) sign = y == RQ_SIGN ? 0 : sign;
  if (c.zero_sign == RQ_NOT_ABOVE_ZERO) sign = y ? sign : RQ_SIGN;
  if (c.zero_sign == RQ_POSITIVE) sign = size ? sign : 0;
  return rq_is_nan(y) ? 0 : size | sign;
}

/* What is known of one block. `scale` and `zero` are as they are stored, and the others are the symbols of 3.10.
 * Where a is not finite, lo, hi, m and t have no effect on any result. */
typedef struct {
  rq_u32 a, lo, hi, m, g, A, t, scale, S, zero, z;
} rq_known;

/* A block with no elements yet. */
RQ_FN rq_known rq_begin(rq_u32 g, rq_u32 A) {
  const rq_known k = {0, RQ_INFINITY, RQ_INFINITY | RQ_SIGN, 0, g, A, 0, 0, 0, 0, 0};
  return k;
}

/* Takes in the statistics of elements that come after all of k's (3.13). Only m depends on that order. */
RQ_FN void rq_extend_block(rq_known *k, rq_u32 a, rq_u32 lo, rq_u32 hi, rq_u32 m) {
  k->m = rq_size(m) > rq_size(k->m) ? m : k->m;
  k->a = rq_max(k->a, a);
  k->lo = rq_lower(k->lo, lo);
  k->hi = rq_higher(k->hi, hi);
}

RQ_FN void rq_observe(rq_known *k, rq_u32 x) { rq_extend_block(k, x, x, x, x); }

#endif
