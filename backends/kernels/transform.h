/* The Hadamard transform of one run (spec 3.18). render.py gives RQ_TRANSFORM, RQ_TRANSFORM_LOG, rq_w, and
 * rq_transform_sign(i), which is RQ_SIGN where s[i] is minus. */

/* x'[j], given r[j]. */
RQ_FN rq_u32 rq_transform_finish(rq_u32 r) { return rq_w(RQ_TRANSFORM_LOG % 2 ? rq_mul(r, 0x3F3504F3u) : r); }

/* A sum of float32 is a multiple of 2^-149 below 2^136. These many digits of 32 bits hold it. */
#define RQ_SUM_DIGITS 9

/* x'[j] of any run, in integers only. */
RQ_FN rq_u32 rq_transform_at(const rq_u32 *x, int j) {
  rq_i64 digits[RQ_SUM_DIGITS] = {0}, carry = 0;
  rq_u64 top = 0, lost = 0, below = 0;
  int exponent = 0, negative;
  for (int i = 0; i < RQ_TRANSFORM; i++) {
    const int field = rq_size(x[i]) >> 23, place = rq_imax(field, 1) - 1;
    const rq_i64 term = (rq_i64)((x[i] & 0x7FFFFF) | (field ? 0x800000 : 0)) << (place % 32);
    int parity = i & j;
    if (field == 255) return RQ_NAN;
    parity ^= parity >> 4, parity ^= parity >> 2, parity ^= parity >> 1;
    digits[place / 32] += ((x[i] ^ rq_transform_sign(i)) >> 31 ^ (parity & 1)) ? -term : term;
  }
  /* The first pass finds the sign, and the second the magnitude's two leading digits. */
  for (int d = 0; d < RQ_SUM_DIGITS; d++) carry = (carry + digits[d] - ((carry + digits[d]) & 0xFFFFFFFFll)) / 0x100000000ll;
  negative = carry < 0;
  carry = 0;
  for (int d = 0; d < RQ_SUM_DIGITS; d++) {
    const rq_i64 total = carry + (negative ? -digits[d] : digits[d]), digit = total & 0xFFFFFFFFll;
    carry = (total - digit) / 0x100000000ll;
    if (digit) top = (rq_u64)digit << 32 | below | (lost != 0), exponent = 32 * (d - 1) - 149;
    lost |= below;
    below = (rq_u64)digit;
  }
  if (!top) return 0;
  /* As a float64 that is rounded to odd. */
  for (; top >> 53; exponent++) top = top >> 1 | (top & 1);
  for (; !(top >> 52); exponent--) top <<= 1;
  top += (rq_u64)(exponent - RQ_TRANSFORM_LOG / 2 + 1074) << 52;
  return rq_transform_finish(rq_from_float64(top) | (negative ? RQ_SIGN : 0));
}

/* Whether float64 adds a run exactly, in any order, given its largest size and its least size above 0. */
RQ_FN int rq_transform_fits(rq_i32 largest, rq_i32 least) {
  return rq_is_finite((rq_u32)largest) & ((largest >> 23) - (least >> 23) <= 53 - 24 - RQ_TRANSFORM_LOG);
}

RQ_FN double rq_transform_widen(rq_u32 x) {
  const rq_u64 bits = rq_to_float64(x);
#ifdef __CUDACC__
  return __longlong_as_double((long long)bits);
#else
  double wide;
  RQ_COPY(&wide, &bits, 8);
  return wide;
#endif
}

RQ_FN rq_u32 rq_transform_narrow(double wide) {
  rq_u64 bits;
#ifdef __CUDACC__
  bits = (rq_u64)__double_as_longlong(wide);
#else
  RQ_COPY(&bits, &wide, 8);
#endif
  return bits << 1 ? rq_from_float64(bits - ((rq_u64)(RQ_TRANSFORM_LOG / 2) << 52)) : 0;
}

/* A whole run, to another array. Its float64 sums are exact and never subnormal, so no mode or option moves them. */
RQ_FN void rq_transform(const rq_u32 *x, rq_u32 *to) {
  double sums[RQ_TRANSFORM];
  rq_i32 largest = 0, least = (rq_i32)RQ_MAGNITUDE;
  for (int i = 0; i < RQ_TRANSFORM; i++) {
    largest = rq_imax(largest, rq_size(x[i]));
    least = rq_size(x[i]) ? rq_imin(least, rq_size(x[i])) : least;
    sums[i] = rq_transform_widen(x[i] ^ rq_transform_sign(i));
  }
  if (!rq_transform_fits(largest, least)) {
    for (int j = 0; j < RQ_TRANSFORM; j++) to[j] = rq_transform_at(x, j);
    return;
  }
  for (int gap = 1; gap < RQ_TRANSFORM; gap *= 2) {
    for (int pair = 0; pair < RQ_TRANSFORM / 2; pair++) {
      const int i = pair + (pair & -gap);
      const double u = sums[i], v = sums[i + gap];
      sums[i] = u + v;
      sums[i + gap] = u - v;
    }
  }
  for (int j = 0; j < RQ_TRANSFORM; j++) to[j] = rq_transform_finish(rq_transform_narrow(sums[j]));
}
