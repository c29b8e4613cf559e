/* refquant's scalar arithmetic, for C99, C++ and NVRTC. It needs no other header.
 *
 * Numbers travel as float32 bit patterns, and are compared as integers. The only floating-point operations are
 * rq_mul, rq_div and rq_add, so those three are all that a target has to keep from flushing or fusing.
 * Functions have no data-dependent branches, so that loops over them vectorise. Formats and casts are passed as
 * constants, which inlining folds away. */
#ifndef RQ_ARITHMETIC_H
#define RQ_ARITHMETIC_H

#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || defined(__ASSOCIATIVE_MATH__) || \
    defined(__RECIPROCAL_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "refquant: fast-math options change results; compile this file without them"
#endif
#if defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2)
#error "refquant: float must be evaluated as float32; on 32-bit x86, use -msse2 -mfpmath=sse"
#endif

typedef unsigned char rq_u8;
typedef unsigned short rq_u16;
typedef unsigned int rq_u32;
typedef unsigned long long rq_u64;
typedef int rq_i32;
typedef long long rq_i64;

#define RQ_SIGN 0x80000000u
#define RQ_MAGNITUDE 0x7FFFFFFFu
#define RQ_INFINITY 0x7F800000u
#define RQ_NAN 0x7FC00000u
#define RQ_MAX 0x7F7FFFFFu
#define RQ_ONE 0x3F800000u

#ifdef __CUDACC__

#define RQ_FN static __device__ __forceinline__

RQ_FN rq_u32 rq_bits(float x) { return __float_as_uint(x); }
RQ_FN float rq_float(rq_u32 bits) { return __uint_as_float(bits); }

/* CuPy compiles with -ftz=true whatever the caller asks for. That leaves inline PTX alone. The operands are integers
 * to the compiler, which for sm_100 would turn a flip of a float's sign bit into neg.ftz.f32. */
#define RQ_OPERATION(name, instruction, operator)               \
  RQ_FN rq_u32 name(rq_u32 a, rq_u32 b) {                       \
    rq_u32 r;                                                   \
    asm(instruction " %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); \
    return r;                                                   \
  }

#else

#ifdef __GNUC__
#define RQ_FN static inline __attribute__((always_inline, unused))
#define RQ_COPY __builtin_memcpy
#else
#include <string.h>
#define RQ_FN static inline
#define RQ_COPY memcpy
#endif

RQ_FN rq_u32 rq_bits(float x) { rq_u32 bits; RQ_COPY(&bits, &x, 4); return bits; }
RQ_FN float rq_float(rq_u32 bits) { float x; RQ_COPY(&x, &bits, 4); return x; }

#define RQ_OPERATION(name, instruction, operator) \
  RQ_FN rq_u32 name(rq_u32 a, rq_u32 b) { return rq_bits(rq_float(a) operator rq_float(b)); }

#endif

RQ_OPERATION(rq_mul, "mul.rn.f32", *)
RQ_OPERATION(rq_div, "div.rn.f32", /)
RQ_OPERATION(rq_add, "add.rn.f32", +)

RQ_FN rq_i32 rq_imin(rq_i32 a, rq_i32 b) { return a < b ? a : b; }
RQ_FN rq_i32 rq_imax(rq_i32 a, rq_i32 b) { return a > b ? a : b; }

/* |x|. As integers, sizes order like their values, with infinity and then NaN on top. */
RQ_FN rq_i32 rq_size(rq_u32 x) { return (rq_i32)(x & RQ_MAGNITUDE); }
#ifdef RQ_COMPARES_FLOATS /* for a kernel that sets the floating-point mode itself: one instruction in place of three */
RQ_FN int rq_is_nan(rq_u32 x) { return rq_float(x) != rq_float(x); }
#else
RQ_FN int rq_is_nan(rq_u32 x) { return rq_size(x) > (rq_i32)RQ_INFINITY; }
#endif
RQ_FN int rq_is_finite(rq_u32 x) { return rq_size(x) < (rq_i32)RQ_INFINITY; }
RQ_FN rq_i32 rq_finite_size(rq_u32 x) { return rq_is_finite(x) ? rq_size(x) : 0; }
/* x as an integer that orders like its value, with both zeros at 0. */
RQ_FN rq_i32 rq_rank(rq_u32 x) { return x & RQ_SIGN ? -rq_size(x) : rq_size(x); }
RQ_FN rq_u32 rq_power_of_two(int e) { return e >= -126 ? (rq_u32)(e + 127) << 23 : 1u << (e + 149); }

/* ---- Formats and casts: spec chapters 1 and 2 ---- */

enum { RQ_NONE, RQ_FN_NAN, RQ_IEEE, RQ_FNUZ, RQ_INTEGER, RQ_NO_ZERO, RQ_SIGNED_P3109 };
enum { RQ_TIES_EVEN, RQ_TIES_AWAY, RQ_TIES_ZERO, RQ_TOWARD_ZERO, RQ_TOWARD_POSITIVE, RQ_TOWARD_NEGATIVE, RQ_TO_ODD };
enum { RQ_KEEP, RQ_BELOW_ZERO, RQ_NOT_ABOVE_ZERO, RQ_POSITIVE };

typedef struct {
  int kind, bits, is_signed, mantissa_bits, emin, max_code;
} rq_format;

typedef struct {
  rq_format format;
  int rounding, saturate, zero_sign;
  /* The largest |x| that is told apart, for each sign: the limit when saturating, else the value after it. */
  rq_i32 ceiling, negative_ceiling;
  /* What a NaN becomes, and the bit that then takes its sign. */
  rq_u32 nan_code, nan_sign;
} rq_cast;

/* The value of a code (1.6). */
RQ_FN rq_u32 rq_decode(rq_u32 code, const rq_format f) {
  const int m = f.mantissa_bits;
  const rq_u32 sign = f.is_signed ? (code << (32 - f.bits)) & RQ_SIGN : 0;
  const rq_i32 c = (rq_i32)(code & ((1u << (f.bits - f.is_signed)) - 1));
  const rq_u32 step = rq_power_of_two(f.emin - m);
  rq_u32 size;
  if (f.kind == RQ_INTEGER) return rq_mul(rq_bits((float)(sign ? (1 << m) - c : c)), step) | sign;
  if (f.kind == RQ_NO_ZERO) {
    size = (rq_u32)(c + f.emin + 127) << 23;
    return c > f.max_code ? RQ_NAN : size ? size : rq_power_of_two(-127);
  }
  /* The subnormals and the first binade are whole multiples of one step. */
  size = c < 2 << m ? rq_mul(rq_bits((float)c), step) : ((rq_u32)c << (23 - m)) + ((rq_u32)(f.emin + 126) << 23);
  if (f.kind == RQ_FNUZ) return sign && !c ? RQ_NAN : size | sign;
  if (f.kind == RQ_SIGNED_P3109) return sign && !c ? RQ_NAN : (c > f.max_code ? RQ_INFINITY : size) | sign;
  if (f.kind == RQ_FN_NAN) size = c > f.max_code ? RQ_NAN : size;
  if (f.kind == RQ_IEEE) size = c > f.max_code + 1 ? RQ_NAN : c > f.max_code ? RQ_INFINITY : size;
  return size | sign;
}

/* The rounded magnitude code of a size (2.2), as the reference computes it. */
RQ_FN rq_i32 rq_round(rq_i32 size, int negative, const rq_cast c) {
  const int m = c.format.mantissa_bits, emin = c.format.emin;
  const rq_i32 field = size >> 23, binade = rq_imax(field - 127, emin);
  const rq_i32 significand = (size & 0x7FFFFF) | (rq_imin(field, 1) << 23);
  const rq_i32 shift = rq_imin(binade - m - (rq_imax(field, 1) - 150), 25);
  const rq_i32 steps = significand >> shift, rest = significand - (steps << shift), half = 1 << (shift - 1);
  const rq_i32 lower = ((binade - emin) << m) + steps - (c.format.kind == RQ_NO_ZERO);
  switch (c.rounding) {
    case RQ_TIES_EVEN: return lower + (rest + (lower & 1) > half);
    case RQ_TIES_AWAY: return lower + (rest >= half);
    case RQ_TIES_ZERO: return lower + (rest > half);
    case RQ_TOWARD_POSITIVE: return lower + ((rest > 0) & !negative);
    case RQ_TOWARD_NEGATIVE: return lower + ((rest > 0) & negative);
    case RQ_TO_ODD: return lower | (rest > 0);
    default: return lower;
  }
}

/* The same in fewer steps. Adding a power of two whose ulp is the format's step makes the float32 adder round to
 * nearest even, and leaves the number of steps in the low bits. That power must be finite, and the parity of the
 * steps must be the code's. */
RQ_FN int rq_can_round_by_adding(const rq_cast c) {
  return c.rounding != RQ_TO_ODD && c.format.mantissa_bits > 0 && c.format.emin > -100 && c.format.emin < 100 &&
         c.ceiling < (rq_i32)rq_power_of_two(100);
}

RQ_FN rq_u32 rq_anchor(rq_i32 size, const rq_format f) {
  const rq_i32 lowest = (rq_i32)rq_power_of_two(f.emin);
  const rq_i32 binade = f.kind == RQ_INTEGER ? lowest : rq_imax(size & (rq_i32)RQ_INFINITY, lowest);
  return (rq_u32)binade + ((rq_u32)(23 - f.mantissa_bits) << 23);
}

/* Other modes are at most one code from the nearest. Every sum after the first is exact. */
RQ_FN rq_i32 rq_round_by_adding(rq_i32 size, int negative, const rq_cast c) {
  const rq_u32 anchor = rq_anchor(size, c.format), sum = rq_add((rq_u32)size, anchor), half = anchor - (24u << 23);
  const rq_i32 code = (rq_i32)(sum - anchor) + (rq_i32)((anchor - rq_anchor(0, c.format)) >> (23 - c.format.mantissa_bits));
  rq_u32 nearest;
  if (c.rounding == RQ_TIES_EVEN) return code;
  nearest = rq_add(sum, anchor | RQ_SIGN);
  if (c.rounding == RQ_TIES_AWAY) return code + (rq_add(nearest, half) == (rq_u32)size);
  if (c.rounding == RQ_TIES_ZERO) return code - (rq_add(nearest, half | RQ_SIGN) == (rq_u32)size);
  if (c.rounding == (negative ? RQ_TOWARD_NEGATIVE : RQ_TOWARD_POSITIVE)) return code + ((rq_i32)nearest < size);
  return code - ((rq_i32)nearest > size);
}

RQ_FN rq_i32 rq_round_quickly(rq_i32 size, int negative, const rq_cast c) {
  return rq_can_round_by_adding(c) ? rq_round_by_adding(size, negative, c) : rq_round(size, negative, c);
}

/* |x|, up to the ceiling of its sign. */
RQ_FN rq_i32 rq_held(rq_u32 x, const rq_cast c) {
  if (!c.format.is_signed) return rq_imin(rq_imax((rq_i32)x, 0), c.ceiling);
  return rq_imin(rq_size(x), (rq_i32)x < 0 ? c.negative_ceiling : c.ceiling);
}

/* The code of an integer format for x, rounded to nearest even, plus `zero` steps. With an anchor in the middle of its
 * binade, the sum's bits count steps of either sign. Any sum that is further out is beyond the limit too. */
RQ_FN int rq_can_count_steps(const rq_cast c) {
  return c.format.kind == RQ_INTEGER && c.rounding == RQ_TIES_EVEN && rq_can_round_by_adding(c);
}

RQ_FN rq_u32 rq_count_steps(rq_u32 x, rq_i32 zero, const rq_cast c) {
  const rq_i32 middle = (rq_i32)rq_anchor(0, c.format) + 0x400000, sum = (rq_i32)(rq_add(x, (rq_u32)middle) + (rq_u32)zero);
  const rq_i32 least = -rq_round_by_adding(c.negative_ceiling, 1, c);
  return (rq_u32)rq_imin(rq_imax(sum, middle + least), middle + c.format.max_code) & ((1u << c.format.bits) - 1);
}

/* The code of a number (chapter 2), with the sign of a zero code as in 3.10, step 7. */
RQ_FN rq_u32 rq_encode(rq_u32 x, const rq_cast c) {
  const rq_format f = c.format;
  const int negative = (int)(x >> 31), sign_shift = f.bits - 1;
  const rq_i32 size = rq_size(x), held = rq_held(x, c);
  rq_i32 code = rq_round_quickly(held, negative, c);
  int sign = negative;

  /* The code after the limit is the infinity or NaN that overflow gives (2.3). */
  if (!c.saturate) {
    const int inward = c.rounding == RQ_TOWARD_ZERO || c.rounding == (negative ? RQ_TOWARD_POSITIVE : RQ_TOWARD_NEGATIVE) ||
                       (c.rounding == RQ_TO_ODD && f.max_code % 2);
    code = inward && rq_is_finite(x) ? rq_imin(code, f.max_code) : code;
  }
  if (f.kind == RQ_NO_ZERO) {
    code = (size ? negative : !c.saturate) ? (rq_i32)c.nan_code : rq_imax(code, 0);
  } else if (f.kind == RQ_INTEGER) {
    if (f.is_signed) code = ((code ^ -negative) + negative) & ((1 << f.bits) - 1);
    if (rq_can_count_steps(c)) code = (rq_i32)rq_count_steps(x, 0, c);
  } else if (f.is_signed) {
    if (c.zero_sign == RQ_BELOW_ZERO) sign = negative & (size != 0);
    if (c.zero_sign == RQ_NOT_ABOVE_ZERO) sign = negative | (size == 0);
    if (c.zero_sign == RQ_POSITIVE) sign = negative & (code != 0);
    code |= sign << sign_shift;
  }
  return rq_is_nan(x) ? c.nan_code | (((rq_u32)negative << sign_shift) & c.nan_sign) : (rq_u32)code;
}

/* ---- The wide types. Narrowing is to nearest even, and gives every NaN one pattern (3.9) ---- */

RQ_FN rq_u32 rq_from_float32(rq_u32 raw) { return raw; }
RQ_FN rq_u32 rq_to_float32(rq_u32 x) { return rq_is_nan(x) ? RQ_NAN : x; }

RQ_FN rq_u32 rq_from_bfloat16(rq_u32 raw) { return raw << 16; }
RQ_FN rq_u32 rq_as_bfloat16(rq_u32 x) { return (rq_is_nan(x) ? RQ_NAN : x + 0x7FFF + ((x >> 16) & 1)) & 0xFFFF0000u; }
RQ_FN rq_u32 rq_to_bfloat16(rq_u32 x) { return rq_as_bfloat16(x) >> 16; }

RQ_FN rq_u32 rq_from_float16(rq_u32 raw) {
  const rq_format half = {RQ_IEEE, 16, 1, 10, -14, 0x7BFF};
  return rq_decode(raw, half);
}

RQ_FN rq_u32 rq_to_float16(rq_u32 x) {
  const rq_cast cast = {{RQ_IEEE, 16, 1, 10, -14, 0x7BFF}, RQ_TIES_EVEN, 0, RQ_KEEP, 0x47800000, 0x47800000, 0x7E00, 0};
  return rq_encode(x, cast);
}

/* Rounded to nearest even, or else to odd: truncated, with the last bit set if anything was lost. A cast to 8
 * bits gives the same code for that as for the float64 itself, so it still rounds only once (2.1). */
RQ_FN rq_u32 rq_narrow_float64(rq_u64 raw, int to_odd) {
  const rq_i32 field = (rq_i32)(raw >> 52) & 0x7FF, binade = rq_imin(rq_imax(field - 1023, -126), 127);
  const rq_u64 fraction = raw & 0xFFFFFFFFFFFFFull, significand = fraction | (rq_u64)rq_imin(field, 1) << 52;
  const int shift = rq_imin(rq_imax(binade - field + 1052, 29), 54);
  const rq_u64 steps = significand >> shift, rest = significand - (steps << shift);
  rq_u32 size = ((rq_u32)(binade + 126) << 23) + (rq_u32)steps;
  size = to_odd ? size | (rest != 0) : size + (rest + (size & 1) > 1ull << (shift - 1));
  size = field == 0x7FF ? (fraction ? RQ_NAN : RQ_INFINITY) : field > 1150 ? (to_odd ? RQ_MAX : RQ_INFINITY) : size;
  return size | ((rq_u32)(raw >> 32) & RQ_SIGN);
}

RQ_FN rq_u32 rq_from_float64(rq_u64 raw) { return rq_narrow_float64(raw, 0); }
RQ_FN rq_u32 rq_from_float64_to_odd(rq_u64 raw) { return rq_narrow_float64(raw, 1); }

/* Rounded toward +infinity. That is above a float32, such as a table's threshold, exactly when the float64 is (2.8). */
RQ_FN rq_u32 rq_from_float64_upward(rq_u64 raw) {
  const rq_u32 odd = rq_narrow_float64(raw, 1);
  const rq_i32 field = (rq_i32)(raw >> 52) & 0x7FF, shift = rq_imin(rq_imax(926 - field, 29), 54);
  const rq_u64 significand = (raw & 0xFFFFFFFFFFFFFull) | (rq_u64)rq_imin(field, 1) << 52;
  const rq_u32 truncated = (odd & ~1u) | ((rq_u32)(significand >> shift) & 1);
  return field > 1150 ? odd : truncated + (!(odd & RQ_SIGN) && significand << (64 - shift));
}

/* A finite size above 0, with subnormals normalised: their exponent field then falls below 1. */
RQ_FN rq_i32 rq_normalise(rq_i32 size) { return size < 0x800000 ? (rq_i32)rq_bits((float)size) - (149 << 23) : size; }

RQ_FN rq_u64 rq_to_float64(rq_u32 x) {
  const rq_u32 v = rq_to_float32(x);
  const rq_i64 wide = (rq_i64)rq_normalise(rq_size(v)) + (rq_is_finite(v) ? 896ll << 23 : 1792ll << 23);
  return (rq_size(v) ? (rq_u64)wide << 29 : 0) | (rq_u64)(v & RQ_SIGN) << 32;
}

/* ---- The functions of a recipe (3.10). scaling.h has more ---- */

/* For arguments that are never negative, though a NaN may have any sign. */
RQ_FN rq_u32 rq_max(rq_u32 u, rq_u32 v) { return (rq_u32)rq_imax(rq_size(u), rq_size(v)); }
RQ_FN rq_u32 rq_min(rq_u32 u, rq_u32 v) { return rq_is_nan(rq_max(u, v)) ? RQ_NAN : (rq_u32)rq_imin(rq_size(u), rq_size(v)); }

RQ_FN rq_u32 rq_nonzero(rq_u32 u, rq_u32 v) { return rq_size(u) ? u : v; }
RQ_FN rq_u32 rq_nan_to_zero(rq_u32 t) { return rq_is_nan(t) ? 0 : t; }
RQ_FN rq_u32 rq_usable_or_one(rq_u32 g) { return g && g < RQ_INFINITY ? g : RQ_ONE; }

/* 1 / S for a power of two from 2^-127 to 2^127. It is exact, so x * (1 / S) has the bits of x / S. */
RQ_FN rq_u32 rq_inverse_of_power(rq_u32 S) { return S == 0x7F000000u ? 0x00400000u : 0x7F000000u - (S & RQ_INFINITY); }

/* The code of exact(a / D), rounded down or up to a power of two. The quotient's exponent is the difference of
 * the two exponents, less one if a's significand is the smaller. Rounding up is rounding down from the number
 * just below a, plus one. */
RQ_FN rq_u32 rq_exact_scale(rq_u32 a, rq_u32 D, int up, const rq_format f) {
  const rq_i32 top = rq_normalise(rq_size(a)) - up, bottom = rq_normalise(rq_size(D));
  const rq_i32 e = (top >> 23) - (bottom >> 23) - ((top & 0x7FFFFF) < (bottom & 0x7FFFFF)) + up;
  return rq_size(a) ? (rq_u32)rq_imin(rq_imax(e - f.emin, 0), f.max_code) : 0;
}

#endif
