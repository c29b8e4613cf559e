/* finish() of spec 7.4 on vectors. Every fast path gives the right value or NaN, and NaN means "ask products.h".
 * So overflow, most subnormal results, and zeros whose sign is not plain are left out. */

RQ_FN rq_vf rq_doubted(rq_vf x, rq_vi doubt) { return (rq_vf)((rq_vi)x | doubt); }

RQ_FN double rq_wide_power(int e) {
  const rq_u64 bits = (rq_u64)(e + 1023) << 52;
  double x;
  RQ_COPY(&x, &bits, 8);
  return x;
}

/* x rounded to `keep` fraction bits, with no limit on the exponent. */
RQ_FN rq_vd rq_round_bits(rq_vd x, const int keep, const int rounding) {
  const rq_u64 low = (1ull << (52 - keep)) - 1;
  rq_vw bits = (rq_vw)x;
  if (rounding == RQ_TIES_EVEN) bits += low / 2 + (bits >> (52 - keep) & 1);
  if (rounding == RQ_TIES_AWAY) bits += low / 2 + 1;
  if (rounding == RQ_TIES_ZERO) bits += low / 2;
  if (rounding == RQ_TOWARD_POSITIVE) bits += ((bits >> 63) - 1) & low;
  if (rounding == RQ_TOWARD_NEGATIVE) bits += -(bits >> 63) & low;
  return (rq_vd)(bits & ~low);
}

/* x rounded to a multiple of 2^(emin - keep), for a magnitude below 2^emin. One binade up, that is what
 * rq_round_bits does. It is NaN if x has too many bits to be moved there. */
RQ_FN rq_vd rq_round_subnormal(rq_vd x, const rq_finishing f) {
  const rq_vw sign = (rq_vw)x & 1ull << 63;
  const rq_vd offset = (rq_vd)((rq_vw)((rq_vd){0} + rq_wide_power(f.format.emin)) | sign), moved = x + offset;
  const rq_vd rounded = (rq_vd)((rq_vw)(rq_round_bits(moved, f.keep, f.rounding) - offset) | sign | (rq_vw)(moved - offset != x));
  return f.zero == RQ_ZERO_PLUS ? rounded + 0.0 : rounded;
}

/* `s` is exact or rounded to odd. A zero has the sign that IEEE 754 gives it when rounding to nearest. */
RQ_FN rq_vf rq_finish_lanes(rq_wide s, const rq_finishing f) {
  const int by_conversion = f.keep == 23 && f.rounding == RQ_TIES_EVEN;
  const int plain_zero = f.zero != RQ_ZERO_IEEE || f.rounding != RQ_TOWARD_NEGATIVE;
  rq_vf x;
  RQ_UNROLL for (int h = 0; h < 2; h++) {
    const rq_vd exact = f.zero == RQ_ZERO_IEEE ? s.half[h] : s.half[h] + 0.0;
    const rq_vl normal = (rq_vl)(rq_absolute(exact) >= rq_wide_power(f.format.emin));
    const rq_vl sure = plain_zero ? normal | (rq_vl)(exact == 0.0) : normal;
    const rq_vl rounded = (rq_vl)(by_conversion ? exact : rq_round_bits(exact, f.keep, f.rounding));
    s.half[h] = (rq_vd)(rounded | ~sure);
    /* In float16 they are common. */
    if (f.format.emin == -14 && !f.flush && plain_zero && rq_any((rq_vi)~sure))
      s.half[h] = (rq_vd)((rounded & sure) | ((rq_vl)rq_round_subnormal(exact, f) & ~sure));
  }
  x = rq_narrow(s);
  return rq_doubted(x, rq_sizes(x) >= (129 - f.format.emin) << 23);
}

/* x + y rounded to odd, from Knuth's two-sum. An infinity gives NaN. */
RQ_FN rq_vd rq_odd_sum(rq_vd x, rq_vd y) {
  const rq_vd sum = x + y, second = sum - x, rest = (x - (sum - second)) + (y - second);
  const rq_vw inexact = (rq_vw)(rest != 0.0) & 1, beyond = ((rq_vw)sum ^ (rq_vw)rest) >> 63;
  return (rq_vd)(((rq_vw)sum - (inexact & beyond)) | inexact | (rq_vw)(rest != rest));
}

/* Whether the CPU's own float32 operations finish as `f` does, but for a flush. */
RQ_FN int rq_is_float32(const rq_finishing f) {
  return f.keep == 23 && f.rounding == RQ_TIES_EVEN && f.overflow != RQ_OVERFLOW_SATURATE && f.zero == RQ_ZERO_IEEE;
}

RQ_FN rq_vf rq_flush_lanes(rq_vf x, const rq_finishing f) {
  return f.flush ? (rq_vf)((rq_vu)x & ((rq_vu)(rq_sizes(x) >= 0x800000) | RQ_SIGN)) : x;
}

RQ_FN rq_vf rq_finish_product(rq_vf a, rq_vf b, const rq_finishing f) {
  rq_wide s;
  if (rq_is_float32(f)) return rq_flush_lanes(a * b, f);
  RQ_UNROLL for (int h = 0; h < 2; h++) s.half[h] = rq_widen(a, h) * rq_widen(b, h);
  return rq_finish_lanes(s, f);
}

RQ_FN rq_vf rq_finish_sum(rq_vf x, rq_vf y, const rq_finishing f) {
  rq_wide s;
  if (rq_is_float32(f)) return rq_flush_lanes(x + y, f);
  RQ_UNROLL for (int h = 0; h < 2; h++) s.half[h] = rq_odd_sum(rq_widen(x, h), rq_widen(y, h));
  return rq_finish_lanes(s, f);
}

RQ_FN rq_vf rq_finish_fma(rq_vf a, rq_vf b, rq_vf c, const rq_finishing f) {
  rq_wide s;
  if (RQ_FMA && rq_is_float32(f)) return rq_flush_lanes(rq_add_product(a, b, c), f);
  RQ_UNROLL for (int h = 0; h < 2; h++) s.half[h] = rq_odd_sum(rq_widen(a, h) * rq_widen(b, h), rq_widen(c, h));
  return rq_finish_lanes(s, f);
}
