/* In a stand-alone model the three operations are done in integers, to nearest with ties to even. So neither a
 * compiler that fuses them nor a process that flushes subnormals, rounds another way or traps can change a bit. */

/* A finite size above 0 is significand * 2^exponent, with bit 23 of the significand set. */
typedef struct {
  rq_u64 significand;
  int exponent;
} rq_parts;

static rq_parts rq_split(rq_u32 size) {
  rq_parts p = {size < 0x800000 ? size : (size & 0x7FFFFF) | 0x800000, size < 0x800000 ? -149 : (int)(size >> 23) - 150};
  for (; p.significand < 0x800000; p.exponent--) p.significand <<= 1;
  return p;
}

/* The size nearest to significand * 2^exponent, for a significand from 2^32 to below 2^62. */
static rq_u32 rq_nearest(rq_u64 significand, int exponent) {
  int shift = 1;
  rq_u64 steps, rest, size;
  while (significand >> shift >= 0x1000000) shift++;
  if (exponent + shift < -149) shift = -149 - exponent;
  if (shift > 62) return 0;
  steps = significand >> shift;
  rest = significand - (steps << shift);
  size = ((rq_u64)(exponent + shift + 149) << 23) + steps + (rest + (steps & 1) > 1ull << (shift - 1));
  return size < RQ_INFINITY ? (rq_u32)size : RQ_INFINITY;
}

RQ_FN rq_u32 rq_mul(rq_u32 a, rq_u32 b) {
  const rq_u32 sign = (a ^ b) & RQ_SIGN, u = a & RQ_MAGNITUDE, v = b & RQ_MAGNITUDE;
  rq_parts p, q;
  if (u > RQ_INFINITY || v > RQ_INFINITY) return RQ_NAN;
  if (u == RQ_INFINITY || v == RQ_INFINITY) return u && v ? sign | RQ_INFINITY : RQ_NAN;
  if (!u || !v) return sign;
  p = rq_split(u);
  q = rq_split(v);
  return sign | rq_nearest(p.significand * q.significand, p.exponent + q.exponent);
}

/* A remainder sets the quotient's last bit, which lies far below the place of rounding. */
RQ_FN rq_u32 rq_div(rq_u32 a, rq_u32 b) {
  const rq_u32 sign = (a ^ b) & RQ_SIGN, u = a & RQ_MAGNITUDE, v = b & RQ_MAGNITUDE;
  rq_parts p, q;
  rq_u64 top;
  if (u > RQ_INFINITY || v > RQ_INFINITY || (u == v && (!u || u == RQ_INFINITY))) return RQ_NAN;
  if (u == RQ_INFINITY || !v) return sign | RQ_INFINITY;
  if (v == RQ_INFINITY || !u) return sign;
  p = rq_split(u);
  q = rq_split(v);
  top = p.significand << 36;
  return sign | rq_nearest((top / q.significand) | (top % q.significand != 0), p.exponent - q.exponent - 36);
}

/* A size under 2^-31 of the other cannot move it. */
RQ_FN rq_u32 rq_add(rq_u32 a, rq_u32 b) {
  const rq_u32 large = (a & RQ_MAGNITUDE) > (b & RQ_MAGNITUDE) ? a : b, small = a ^ b ^ large;
  const rq_u32 u = large & RQ_MAGNITUDE, v = small & RQ_MAGNITUDE;
  rq_parts p, q;
  rq_u64 sum, term;
  int gap;
  if (u > RQ_INFINITY) return RQ_NAN;
  if ((a ^ b) == RQ_SIGN) return u == RQ_INFINITY ? RQ_NAN : 0;
  if (u == RQ_INFINITY || !v) return large;
  p = rq_split(u);
  q = rq_split(v);
  gap = p.exponent - q.exponent;
  if (gap > 32) return large;
  term = q.significand << (34 - gap);
  sum = (a ^ b) & RQ_SIGN ? (p.significand << 34) - term : (p.significand << 34) + term;
  return (large & RQ_SIGN) | rq_nearest(sum, p.exponent - 34);
}
