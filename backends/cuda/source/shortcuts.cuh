/* The named fast paths. sources.py chooses them from the structure of a cast or recipe.
 *
 * Each instruction in inline PTX has a twin in C, which runs where there is no such instruction: on the host, and
 * on older GPUs. sweeps.cu compares each fast path with the plain arithmetic on every input. */

#define RQ_HALF 0x3F000000u
#define RQ_TWO 0x40000000u
#define RQ_FOUR 0x40800000u

#ifdef __CUDA_ARCH__

/* Signs are changed inside the PTX. For sm_100, the compiler turns a flip of a float's sign bit into neg.ftz.f32. */
#define RQ_FUSED(name, instructions)                      \
  RQ_FN rq_u32 name(rq_u32 a, rq_u32 b, rq_u32 c) {       \
    rq_u32 r;                                             \
    asm(instructions : "=r"(r) : "r"(a), "r"(b), "r"(c)); \
    return r;                                             \
  }

RQ_FUSED(rq_fma, "fma.rn.f32 %0, %1, %2, %3;")
RQ_FUSED(rq_fms, "{ .reg .f32 t; neg.f32 t, %3; fma.rn.f32 %0, %1, %2, t; }")
RQ_FUSED(rq_fnma, "{ .reg .f32 t; neg.f32 t, %2; fma.rn.f32 %0, %1, t, %3; }")
RQ_FUSED(rq_ramp, "{ .reg .f32 t; abs.f32 t, %1; fma.rn.sat.f32 %0, t, %2, %3; }")

RQ_FN rq_u32 rq_widen_float16(rq_u16 raw) {
  rq_u32 r;
  asm("cvt.f32.f16 %0, %1;" : "=r"(r) : "h"(raw));
  return r;
}

#else

/* a * b + c, a * b - c and c - a * b, each rounded once. */
RQ_FN rq_u32 rq_fma(rq_u32 a, rq_u32 b, rq_u32 c) { return rq_bits(__builtin_fmaf(rq_float(a), rq_float(b), rq_float(c))); }
RQ_FN rq_u32 rq_fms(rq_u32 a, rq_u32 b, rq_u32 c) { return rq_fma(a, b, c ^ RQ_SIGN); }
RQ_FN rq_u32 rq_fnma(rq_u32 a, rq_u32 b, rq_u32 c) { return rq_fma(a, b ^ RQ_SIGN, c); }

/* |a| * b + c, rounded once and clamped to [0, 1]. NaN gives 0. */
RQ_FN rq_u32 rq_ramp(rq_u32 a, rq_u32 b, rq_u32 c) {
  const rq_u32 sum = rq_fma(a & RQ_MAGNITUDE, b, c);
  return sum > RQ_INFINITY ? 0 : rq_smaller(sum, RQ_ONE);
}

/* Fast path "float16": exact, but a NaN loses its sign. */
RQ_FN rq_u32 rq_widen_float16(rq_u16 raw) { return (raw & 0x7FFF) > 0x7C00 ? RQ_MAGNITUDE : rq_from_float16(raw); }

#endif

/* ---- Fast path "fp8": two saturating ties_even casts in one instruction. A NaN loses its sign ---- */

enum { RQ_PLAIN, RQ_E2M1, RQ_E4M3, RQ_E5M2 };

template <int FORMAT> RQ_FN rq_u32 rq_fp8_pair(rq_u32 low, rq_u32 high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  rq_u16 pair;
  if constexpr (FORMAT == RQ_E4M3)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "r"(high), "r"(low));
  else
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "r"(high), "r"(low));
  return pair;
#else
  const rq_cast e4m3 = {{RQ_FN_NAN, 8, 1, 3, -6, 0x7E}, RQ_TIES_EVEN, 1, RQ_KEEP, 0x43E00000, 0x43E00000, 0x7F, 0};
  const rq_cast e5m2 = {{RQ_IEEE, 8, 1, 2, -14, 0x7B}, RQ_TIES_EVEN, 1, RQ_KEEP, 0x47600000, 0x47600000, 0x7F, 0};
  if constexpr (FORMAT == RQ_E4M3) return rq_encode(low, e4m3) | rq_encode(high, e4m3) << 8;
  else return rq_encode(low, e5m2) | rq_encode(high, e5m2) << 8;
#endif
}

/* ---- Fast path "fp4": the ties_even E2M1 magnitude code of anything but NaN, plus RQ_FP4_ANCHOR ----
 *
 * The code grows by 4 from 0 to 2, by 2 from 2 to 4, and by 1 from 4 to 6. Each ramp is exact, only one is ever
 * between its ends, and adding it to 2^23 rounds it to a whole code, ties to even. */

#define RQ_FP4_ANCHOR 0x4B000000u

RQ_FN rq_u32 rq_fp4_anchored(rq_u32 y) {
  rq_u32 sum = rq_fma(rq_ramp(y, RQ_HALF, 0), RQ_FOUR, RQ_FP4_ANCHOR);
  sum = rq_fma(rq_ramp(y, RQ_HALF, RQ_SIGN | RQ_ONE), RQ_TWO, sum);
  return rq_add(rq_ramp(y, RQ_HALF, RQ_SIGN | RQ_TWO), sum);
}

/* The whole code, with its sign. */
RQ_FN rq_u32 rq_fp4_code(rq_u32 y) { return (rq_fp4_anchored(y) & 7) | (y >> 28 & 8); }

/* ---- Fast path "fp4_pair": two such codes in one instruction of Blackwell's. A NaN becomes +6 ----
 *
 * module.py defines RQ_FP4_PAIRS as 1, and compiles for that very GPU, as the instruction requires. */

#ifndef RQ_FP4_PAIRS
#define RQ_FP4_PAIRS 0
#endif

RQ_FN rq_u32 rq_fp4_pair(rq_u32 low, rq_u32 high) {
#if defined(__CUDA_ARCH__) && RQ_FP4_PAIRS
  rq_u32 pair;
  asm("{ .reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, %1, %2; cvt.u32.u8 %0, t; }" : "=r"(pair) : "r"(high), "r"(low));
  return pair;
#else
  const rq_cast e2m1 = {{RQ_NONE, 4, 1, 1, 0, 7}, RQ_TIES_EVEN, 1, RQ_KEEP, 0x40C00000, 0x40C00000, 7, 0};
  return rq_encode(low, e2m1) | rq_encode(high, e2m1) << 4;
#endif
}

/* ---- Fast path "narrow": two float32s to a 16-bit type in one instruction. A NaN gets other bits than in 3.9 ---- */

template <bool FLOAT16> RQ_FN rq_u32 rq_narrow_pair(rq_u32 low, rq_u32 high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  rq_u32 pair;
  if constexpr (FLOAT16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "r"(high), "r"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "r"(high), "r"(low));
  return pair;
#else
  const auto narrow = [](rq_u32 v) { return rq_is_nan(v) ? 0x7FFF : FLOAT16 ? rq_to_float16(v) : rq_to_bfloat16(v); };
  return narrow(low) | narrow(high) << 16;
#endif
}

/* ---- Fast path "reciprocal": x / d for many x of at most 11 significant bits, with one division ----
 *
 * x * (1 / d), corrected once by its remainder, is the rounded quotient for every such significand of x and every
 * significand of d. That holds at any exponents where nothing overflows or underflows, which rq_can_divide
 * ensures for quotients from 2^-30 up. A smaller quotient stays about that small and keeps its sign, so rounding
 * to nearest gives it the same zero code. */

struct rq_divisor {
  rq_u32 d, reciprocal;
};

/* `a` is at least the size of every x. */
RQ_FN bool rq_can_divide(rq_u32 a, rq_u32 d) {
  const rq_u32 lowest = rq_power_of_two(-60), highest = rq_power_of_two(60);
  return (d - lowest <= highest - lowest || d == RQ_INFINITY) && a < d + (30u << 23);
}

/* Dividing by infinity gives signed zeros (3.4). So does this pair, if both of its members are 0. */
RQ_FN rq_divisor rq_prepare(rq_u32 d) { return {d == RQ_INFINITY ? 0 : d, rq_div(RQ_ONE, d)}; }

/* The remainder is taken with this sign so that -0 stays -0. */
RQ_FN rq_u32 rq_quotient(rq_u32 x, const rq_divisor by) {
  const rq_u32 estimate = rq_mul(x, by.reciprocal);
  return rq_fnma(rq_fms(by.d, estimate, x), by.reciprocal, estimate);
}
