/* What matrix products do with vectors. Each function has a portable form, and x86 forms where compilers do not find
 * the instruction. */

#if RQ_BYTES == 64
#define RQ_X86(name) _mm512_##name
#elif RQ_BYTES == 32
#define RQ_X86(name) _mm256_##name
#endif

#ifdef RQ_X86
#include <immintrin.h>
#endif

/* Memory that holds vectors of several types is made of these. */
typedef rq_i32 __attribute__((may_alias)) rq_word;

RQ_FN rq_vi rq_read(const rq_word *from) { rq_vi v; RQ_COPY(&v, __builtin_assume_aligned(from, RQ_BYTES), RQ_BYTES); return v; }
RQ_FN void rq_write(rq_word *to, rq_vi v) { RQ_COPY(__builtin_assume_aligned(to, RQ_BYTES), &v, RQ_BYTES); }

/* The lanes of an rq_vf as float64. */
typedef struct {
  rq_vd half[2];
} rq_wide;

RQ_FN rq_vi rq_sizes(rq_vf x) { return (rq_vi)x & (rq_i32)RQ_MAGNITUDE; }
RQ_FN rq_vi rq_nans(rq_vf x) { return rq_sizes(x) > (rq_i32)RQ_INFINITY; }
RQ_FN rq_vd rq_absolute(rq_vd x) { return (rq_vd)((rq_vw)x & ~(1ull << 63)); }

/* 2^e, for e from -126 to 127. */
RQ_FN rq_vf rq_powers(rq_vi e) { return (rq_vf)((rq_vu)(e + 127) << 23); }

#ifdef RQ_X86

#if RQ_BYTES == 64
typedef __m512i rq_register;
#define RQ_ROUND(x, mode) _mm512_roundscale_pd(x, mode | _MM_FROUND_NO_EXC)
RQ_FN int rq_any(rq_vi mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0; }
RQ_FN __m256 rq_half(rq_vf x, int h) { return h ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x); }
RQ_FN __m256i rq_integer_half(rq_vi n, int h) { return (__m256i)rq_half((rq_vf)n, h); }
RQ_FN rq_vf rq_join(__m256 low, __m256 high) { return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1); }
#else
typedef __m256i rq_register;
#define RQ_ROUND(x, mode) _mm256_round_pd(x, mode | _MM_FROUND_NO_EXC)
RQ_FN int rq_any(rq_vi mask) { return _mm256_movemask_ps((__m256)mask) != 0; }
RQ_FN __m128 rq_half(rq_vf x, int h) { return h ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x); }
RQ_FN __m128i rq_integer_half(rq_vi n, int h) { return (__m128i)rq_half((rq_vf)n, h); }
RQ_FN rq_vf rq_join(__m128 low, __m128 high) { return _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1); }
#endif

RQ_FN rq_vs rq_larger_shorts(rq_vs a, rq_vs b) { return (rq_vs)RQ_X86(max_epi16)((rq_register)a, (rq_register)b); }
RQ_FN rq_vi rq_larger(rq_vi a, rq_vi b) { return (rq_vi)RQ_X86(max_epi32)((rq_register)a, (rq_register)b); }
RQ_FN rq_vi rq_smaller(rq_vi a, rq_vi b) { return (rq_vi)RQ_X86(min_epi32)((rq_register)a, (rq_register)b); }
RQ_FN rq_vf rq_floats(rq_vi n) { return RQ_X86(cvtepi32_ps)((rq_register)n); }
RQ_FN rq_vu rq_truncated(rq_vf x) { return (rq_vu)RQ_X86(cvttps_epi32)(x); }
RQ_FN rq_vd rq_floor(rq_vd x) { return RQ_ROUND(x, _MM_FROUND_TO_NEG_INF); }
RQ_FN rq_vd rq_trunc(rq_vd x) { return RQ_ROUND(x, _MM_FROUND_TO_ZERO); }
RQ_FN rq_vd rq_widen(rq_vf x, int h) { return RQ_X86(cvtps_pd)(rq_half(x, h)); }
RQ_FN rq_vd rq_widen_integers(rq_vi n, int h) { return RQ_X86(cvtepi32_pd)(rq_integer_half(n, h)); }
RQ_FN rq_vf rq_narrow(rq_wide x) { return rq_join(RQ_X86(cvtpd_ps)(x.half[0]), RQ_X86(cvtpd_ps)(x.half[1])); }

#else

RQ_FN int rq_any(rq_vi mask) { return (((rq_vl)mask)[0] | ((rq_vl)mask)[1]) != 0; }
RQ_FN rq_vi rq_larger(rq_vi a, rq_vi b) { return rq_choose(a > b, a, b); }
RQ_FN rq_vi rq_smaller(rq_vi a, rq_vi b) { return rq_choose(a < b, a, b); }
RQ_FN rq_vf rq_floats(rq_vi n) { return (rq_vf){(float)n[0], (float)n[1], (float)n[2], (float)n[3]}; }
RQ_FN rq_vd rq_widen(rq_vf x, int h) { return (rq_vd){x[2 * h], x[2 * h + 1]}; }
RQ_FN rq_vd rq_widen_integers(rq_vi n, int h) { return (rq_vd){n[2 * h], n[2 * h + 1]}; }
RQ_FN rq_vf rq_narrow(rq_wide x) { return (rq_vf){(float)x.half[0][0], (float)x.half[0][1], (float)x.half[1][0], (float)x.half[1][1]}; }

/* rq_truncated gives any value for a lane that an int32 does not hold. */
#ifdef __SSE2__
#include <emmintrin.h>
RQ_FN rq_vs rq_larger_shorts(rq_vs a, rq_vs b) { return (rq_vs)_mm_max_epi16((__m128i)a, (__m128i)b); }
RQ_FN rq_vu rq_truncated(rq_vf x) { return (rq_vu)_mm_cvttps_epi32(x); }
#else
RQ_FN rq_vs rq_larger_shorts(rq_vs a, rq_vs b) { return (rq_vs)rq_choose((rq_vi)(a > b), (rq_vi)a, (rq_vi)b); }

RQ_FN rq_vu rq_truncated(rq_vf x) {
  x = (rq_vf)((rq_vi)x & (rq_sizes(x) < 0x4F000000));
  return (rq_vu)(rq_vi){(rq_i32)x[0], (rq_i32)x[1], (rq_i32)x[2], (rq_i32)x[3]};
}
#endif

/* For magnitudes below 2^51. */
RQ_FN rq_vd rq_floor(rq_vd x) {
  const rq_vd nearest = (x + 0x1.8p52) - 0x1.8p52;
  return nearest - (rq_vd)((rq_vl)(nearest > x) & 0x3FF0000000000000ll);
}

RQ_FN rq_vd rq_trunc(rq_vd x) { return (rq_vd)((rq_vw)rq_floor(rq_absolute(x)) | ((rq_vw)x & 1ull << 63)); }

#endif

/* a * b + c. With RQ_FMA it is rounded once. Without, it is for products that are exact. */
#if defined(RQ_X86) && (RQ_BYTES == 64 || defined(__FMA__))
#define RQ_FMA 1
RQ_FN rq_vf rq_add_product(rq_vf a, rq_vf b, rq_vf c) { return RQ_X86(fmadd_ps)(a, b, c); }
RQ_FN rq_vd rq_add_wide_product(rq_vd a, rq_vd b, rq_vd c) { return RQ_X86(fmadd_pd)(a, b, c); }
#else
#define RQ_FMA 0
RQ_FN rq_vf rq_add_product(rq_vf a, rq_vf b, rq_vf c) { return a * b + c; }
RQ_FN rq_vd rq_add_wide_product(rq_vd a, rq_vd b, rq_vd c) { return a * b + c; }
#endif
