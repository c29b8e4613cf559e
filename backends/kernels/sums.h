/* Exact numbers, their sums and their rounding (spec 7.2 and 7.4), for C99, C++ and NVRTC. It follows arithmetic.h,
 * for its types only, and the macros of products.py. All arithmetic is in integers. */
#ifndef RQ_SUMS_H
#define RQ_SUMS_H

/* OR joins these as addition does: infinities of both signs give NaN. */
enum { RQ_FINITE, RQ_PLUS_INFINITY, RQ_MINUS_INFINITY, RQ_NOT_A_NUMBER };
/* What the sign of a zero sum depends on. OR joins these too. */
enum { RQ_NOT_MINUS_ZERO = 1, RQ_NOT_PLUS_ZERO = 2 };
enum { RQ_OVERFLOW_INFINITY, RQ_OVERFLOW_IEEE, RQ_OVERFLOW_SATURATE };
enum { RQ_ZERO_EXACT, RQ_ZERO_PLUS, RQ_ZERO_IEEE };

/* Stands for minus infinity. It is below every exponent, and every `floor`. */
#define RQ_NO_EXPONENT (-700)

/* size * 2^place, with size below 2^63. One that is not finite has size 0, so a size means that it is live. */
typedef struct {
  rq_u64 size;
  int place, negative, special;
} rq_number;

/* float32, bfloat16 or float16, with the choices of 7.4. */
typedef struct {
  rq_format format;
  int keep, rounding, overflow, zero, flush;
} rq_finishing;

RQ_FN rq_number rq_number_of(rq_u64 size, int place, int negative, int special) {
  const rq_number x = {size, place, negative, special};
  return x;
}

RQ_FN rq_number rq_zero(void) { return rq_number_of(0, 0, 0, RQ_FINITE); }
RQ_FN rq_number rq_special(int special) { return rq_number_of(0, 0, special == RQ_MINUS_INFINITY, special); }
RQ_FN rq_number rq_integer(rq_i64 n, int place) { return rq_number_of((rq_u64)(n < 0 ? -n : n), place, n < 0, RQ_FINITE); }
RQ_FN rq_i64 rq_with_sign(rq_u64 size, int negative) { return ((rq_i64)size ^ -(rq_i64)negative) + negative; }
RQ_FN int rq_zero_signs(rq_number x) { return x.size || x.special ? 3 : 1 + x.negative; }

/* floor(log2 n), for n above 0. */
RQ_FN int rq_top_bit(rq_u64 n) {
#if defined(__CUDA_ARCH__)
  return 63 - __clzll((rq_i64)n);
#elif defined(__GNUC__)
  return 63 - __builtin_clzll(n);
#else
  int top = 0;
  for (int half = 32; half; half /= 2) top += n >> (top + half) ? half : 0;
  return top;
#endif
}

/* exp(x) of 7.2, with emin for zero. */
RQ_FN int rq_exponent(rq_number x, int emin) { return x.size ? rq_imax(x.place + rq_top_bit(x.size), emin) : emin; }

/* |chop(x, place)| / 2^place, which must fit. */
RQ_FN rq_u64 rq_chop(rq_number x, int place) {
  const int up = x.place - place;
  return up >= 0 ? x.size << rq_imin(up, 63) : x.size >> rq_imin(-up, 63);
}

/* down(x, place) / 2^place, which must fit. */
RQ_FN rq_i64 rq_down(rq_number x, int place) {
  const rq_u64 kept = rq_chop(x, place);
  const int lost = x.place < place && kept << rq_imin(place - x.place, 63) != x.size;
  return rq_with_sign(kept + (rq_u64)(lost & x.negative), x.negative);
}

/* ---- Bit patterns ---- */

RQ_FN rq_format rq_float32(void) {
  const rq_format f = {RQ_IEEE, 32, 1, 23, -126, 0x7F7FFFFF};
  return f;
}

/* The value of a code (1.6). Its place is never below emin - mantissa_bits. */
RQ_FN rq_number rq_unpack(rq_u32 code, const rq_format f) {
  const int m = f.mantissa_bits, negative = f.is_signed && (code >> (f.bits - 1) & 1);
  const rq_u32 c = code & (0xFFFFFFFFu >> (32 - f.bits + f.is_signed));
  const int above = f.kind == RQ_NO_ZERO ? (int)c : rq_imax((int)(c >> m), 1) - 1;
  if (f.kind == RQ_INTEGER) return rq_number_of(negative ? (1u << m) - c : c, f.emin - m, negative, RQ_FINITE);
  if (f.kind == RQ_SIGNED_P3109 && negative && !c) return rq_special(RQ_NOT_A_NUMBER);
  if ((f.kind == RQ_IEEE || f.kind == RQ_SIGNED_P3109) && c == (rq_u32)f.max_code + 1) return rq_special(RQ_PLUS_INFINITY + negative);
  if (f.kind == RQ_FNUZ ? negative && !c : c > (rq_u32)f.max_code) return rq_special(RQ_NOT_A_NUMBER);
  return rq_number_of(f.kind == RQ_NO_ZERO ? 1 : c - ((rq_u32)above << m), f.emin - m + above, negative, RQ_FINITE);
}

/* The bits of a number that the wide type f holds. */
RQ_FN rq_u32 rq_pattern(rq_number x, const rq_format f, int nan_ones) {
  const int m = f.mantissa_bits, exponent = rq_exponent(x, f.emin);
  const rq_u32 infinity = (rq_u32)f.max_code + 1, sign = (rq_u32)x.negative << (f.bits - 1);
  if (x.special == RQ_NOT_A_NUMBER) return infinity | (nan_ones ? (1u << m) - 1 : 1u << (m - 1));
  return sign | (x.special ? infinity : ((rq_u32)(exponent - f.emin) << m) + (rq_u32)rq_chop(x, exponent - m));
}

/* ---- Arithmetic ---- */

RQ_FN rq_number rq_times(rq_number x, rq_number y) {
  const int negative = x.negative ^ y.negative;
  if (x.special | y.special) {
    const int nan = x.special == RQ_NOT_A_NUMBER || y.special == RQ_NOT_A_NUMBER;
    const int zero = !(x.size || x.special) || !(y.size || y.special);
    return rq_special(nan || zero ? RQ_NOT_A_NUMBER : RQ_PLUS_INFINITY + negative);
  }
  return rq_number_of(x.size * y.size, x.place + y.place, negative, RQ_FINITE);
}

/* x + y, for sizes below 2^56. It is exact, or else rounded to odd at 60 bits or more, which is all that
 * rq_finish can see. */
RQ_FN rq_number rq_plus(rq_number x, rq_number y) {
  if (x.special | y.special) return rq_special(x.special | y.special);
  if (!x.size || !y.size) return x.size ? x : y;
  {
    const int place = rq_imax(x.place + rq_top_bit(x.size), y.place + rq_top_bit(y.size)) - 61;
    const rq_u64 u = rq_chop(x, place), v = rq_chop(y, place);
    const int u_odd = x.place < place && u << rq_imin(place - x.place, 63) != x.size;
    const int v_odd = y.place < place && v << rq_imin(place - y.place, 63) != y.size;
    return rq_integer(rq_with_sign(u | (rq_u64)u_odd, x.negative) + rq_with_sign(v | (rq_u64)v_odd, y.negative), place);
  }
}

/* finish(s) of 7.4. `signs` is the OR of the addends' rq_zero_signs. */
RQ_FN rq_number rq_finish(rq_number s, int signs, const rq_finishing f) {
  const int emin = f.format.emin, emax = 1 - emin, place = rq_exponent(s, emin) - f.keep;
  const int outward = f.rounding == (s.negative ? RQ_TOWARD_NEGATIVE : RQ_TOWARD_POSITIVE);
  if (s.special) return s;
  if (!s.size) {
    const int minus = f.rounding == RQ_TOWARD_NEGATIVE ? (signs & RQ_NOT_PLUS_ZERO) != 0 : !(signs & RQ_NOT_MINUS_ZERO);
    return rq_number_of(0, 0, f.zero == RQ_ZERO_IEEE && minus, RQ_FINITE);
  }
  if (s.place < place) {
    /* What is cut off, as a fraction of 2^64. Far below a half, only its being there matters. */
    const int shift = place - s.place;
    const rq_u64 rest = shift < 64 ? s.size << (64 - shift) : 1, half = 1ull << 63;
    s.size = rq_chop(s, place);
    s.place = place;
    s.size += f.rounding == RQ_TIES_EVEN   ? (rest | (s.size & 1)) > half
              : f.rounding == RQ_TIES_AWAY ? rest >= half
              : f.rounding == RQ_TIES_ZERO ? rest > half
                                           : outward && rest;
  }
  if (rq_exponent(s, emin) > emax) {
    const int inward = f.rounding >= RQ_TOWARD_ZERO && !outward;
    if (f.overflow == RQ_OVERFLOW_SATURATE || (f.overflow == RQ_OVERFLOW_IEEE && inward))
      return rq_number_of((2ull << f.keep) - 1, emax - f.keep, s.negative, RQ_FINITE);
    return rq_special(RQ_PLUS_INFINITY + s.negative);
  }
  if (f.flush && rq_exponent(s, emin - 1) < emin) s.size = 0;
  if (f.zero == RQ_ZERO_PLUS && !s.size) s.negative = 0;
  return s;
}

RQ_FN rq_finishing rq_ieee(const rq_format format) {
  const rq_finishing f = {format, format.mantissa_bits, RQ_TIES_EVEN, RQ_OVERFLOW_IEEE, RQ_ZERO_IEEE, 0};
  return f;
}

RQ_FN rq_number rq_finish_one(rq_number x, const rq_finishing f) { return rq_finish(x, rq_zero_signs(x), f); }

RQ_FN rq_number rq_finish_two(rq_number x, rq_number y, const rq_finishing f) {
  return rq_finish(rq_plus(x, y), rq_zero_signs(x) | rq_zero_signs(y), f);
}

/* ---- A sum of many terms in fixed point ----
 *
 * Limb i counts 2^(place + 32 i), and has room for the carries of 2^30 terms. A single limb is a plain integer. */

typedef struct {
  rq_i64 limbs[RQ_LIMBS];
  int place, terms;
} rq_sum;

RQ_FN void rq_sum_start(rq_sum *sum, int place) {
  for (int i = 0; i < RQ_LIMBS; i++) sum->limbs[i] = 0;
  sum->place = place;
  sum->terms = 0;
}

/* Every limb but the last becomes a digit, from 0 to 2^32 - 1. */
RQ_FN void rq_sum_carry(rq_sum *sum) {
  for (int i = 0; i + 1 < RQ_LIMBS; i++) {
    const rq_i64 digit = (rq_i64)((rq_u64)sum->limbs[i] & 0xFFFFFFFFu);
    sum->limbs[i + 1] += (sum->limbs[i] - digit) / 0x100000000ll;
    sum->limbs[i] = digit;
  }
  sum->terms = 0;
}

/* Add chop(x, the sum's place). */
RQ_FN void rq_sum_add(rq_sum *sum, rq_number x) {
#if RQ_LIMBS == 1
  sum->limbs[0] += rq_with_sign(rq_chop(x, sum->place), x.negative);
#else
  if (x.size) {
    const int up = rq_imax(x.place - sum->place, 0), at = up / 32, shift = up % 32;
    const rq_u64 size = rq_chop(x, sum->place + up), above = size >> (32 - shift);
    sum->limbs[at] += rq_with_sign(size << shift & 0xFFFFFFFFu, x.negative);
    sum->limbs[at + 1] += rq_with_sign(above & 0xFFFFFFFFu, x.negative);
    sum->limbs[at + 2] += rq_with_sign(above >> 32, x.negative);
    if (++sum->terms == 1 << 30) rq_sum_carry(sum);
  }
#endif
}

/* The sum, exact or rounded to odd at 33 bits or more. It leaves its magnitude in the limbs. */
RQ_FN rq_number rq_sum_end(rq_sum *sum) {
#if RQ_LIMBS == 1
  return rq_integer(sum->limbs[0], sum->place);
#else
  int top = RQ_LIMBS - 1, negative, place;
  rq_u64 size, rest = 0;
  rq_sum_carry(sum);
  negative = sum->limbs[top] < 0;
  if (negative) {
    for (int i = 0; i < RQ_LIMBS; i++) sum->limbs[i] = -sum->limbs[i];
    rq_sum_carry(sum);
  }
  while (top > 1 && !sum->limbs[top]) top--;
  for (int i = 0; i < top - 1; i++) rest |= (rq_u64)sum->limbs[i];
  size = (rq_u64)sum->limbs[top] << 32 | (rq_u64)sum->limbs[top - 1] | (rest != 0);
  place = sum->place + 32 * (top - 1);
  return size >> 63 ? rq_number_of(size >> 1 | (size & 1), place + 1, negative, RQ_FINITE)
                    : rq_number_of(size, place, negative, RQ_FINITE);
#endif
}

#endif
