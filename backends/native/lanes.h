/* The steps that move data between vector lanes, which compilers do badly: packing, repeating a value,
 * interleaving, and looking up a table. AVX2 has forms of its own. None of them rounds anything. */

/* Elements that are coded, then packed, at a time. */
#define RQ_RUN 128

/* 4.1, for up to RQ_RUN codes. They are padded in place to a multiple of 8. */
RQ_FN void rq_pack(rq_u32 *restrict codes, rq_u8 *restrict data, const int count, const int bits) {
  const int bytes = (count * bits + 7) / 8;
  for (int i = count; i % 8; i++) codes[i] = 0;
  if (bits == 8) {
    for (int i = 0; i < bytes; i++) data[i] = (rq_u8)codes[i];
  } else if (bits == 4) {
    for (int i = 0; i < bytes; i++) data[i] = (rq_u8)(codes[2 * i] | codes[2 * i + 1] << 4);
  } else {
    for (int i = 0, at = 0; at < bytes; i += 8, at += bits) {
      rq_u64 word = 0;
      for (int j = 0; j < 8; j++) word |= (rq_u64)codes[i + j] << (j * bits);
      for (int j = 0; j < bits; j++)
        if (at + j < bytes) data[at + j] = (rq_u8)(word >> (8 * j));
    }
  }
}

#ifndef __AVX2__

RQ_FN void rq_pack_run(rq_u32 *codes, rq_u8 *data, const int bits) { rq_pack(codes, data, RQ_RUN, bits); }

RQ_FN void rq_repeat(const rq_u32 *restrict from, rq_u32 *restrict to, int groups, const int size) {
  for (int i = 0; i < groups; i++)
    for (int j = 0; j < size; j++) to[i * size + j] = from[i];
}

/* Eight groups, as the first element of each, then `stride` later the second of each, and so on. `size` is a multiple of 4. */
RQ_FN void rq_interleave(const rq_u32 *restrict from, rq_u32 *restrict to, int size, int stride) {
  for (int j = 0; j < size; j++)
    for (int i = 0; i < 8; i++) to[j * stride + i] = from[i * size + j];
}

#else

#include <immintrin.h>

RQ_FN __m256i rq_load8(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

/* 32 codes as 32 bytes. The packs work within each half of a register, and the permutation undoes that. */
RQ_FN __m256i rq_bytes32(const rq_u32 *codes) {
  const __m256i low = _mm256_packus_epi32(rq_load8(codes), rq_load8(codes + 8));
  const __m256i high = _mm256_packus_epi32(rq_load8(codes + 16), rq_load8(codes + 24));
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

RQ_FN void rq_pack_run(rq_u32 *codes, rq_u8 *data, const int bits) {
  if (bits == 8) {
    for (int i = 0; i < RQ_RUN; i += 32) _mm256_storeu_si256((__m256i *)(data + i), rq_bytes32(codes + i));
  } else if (bits == 4) {
    const __m256i weights = _mm256_set1_epi16(0x1001); /* first + 16 * second */
    for (int i = 0; i < RQ_RUN; i += 64) {
      const __m256i low = _mm256_maddubs_epi16(rq_bytes32(codes + i), weights);
      const __m256i high = _mm256_maddubs_epi16(rq_bytes32(codes + i + 32), weights);
      _mm256_storeu_si256((__m256i *)(data + i / 2), _mm256_permute4x64_epi64(_mm256_packus_epi16(low, high), 0xD8));
    }
  } else if (bits == 6) {
    const __m256i three_of_four = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    for (int i = 0; i < RQ_RUN; i += 32, data += 24) {
      const __m256i pairs = _mm256_maddubs_epi16(rq_bytes32(codes + i), _mm256_set1_epi16(0x4001));
      const __m256i halves = _mm256_shuffle_epi8(_mm256_madd_epi16(pairs, _mm256_set1_epi32(0x10000001)), three_of_four);
      const __m256i joined = _mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
      _mm_storeu_si128((__m128i *)data, _mm256_castsi256_si128(joined));
      _mm_storel_epi64((__m128i *)(data + 16), _mm256_extracti128_si256(joined, 1));
    }
  } else {
    rq_pack(codes, data, RQ_RUN, bits);
  }
}

RQ_FN void rq_repeat(const rq_u32 *restrict from, rq_u32 *restrict to, int groups, const int size) {
  for (int i = 0; i < groups; i++)
    for (int j = 0; j < size; j += 8) _mm256_storeu_si256((__m256i *)(to + i * size + j), _mm256_set1_epi32((int)from[i]));
}

RQ_FN void rq_interleave(const rq_u32 *restrict from, rq_u32 *restrict to, int size, int stride) {
  for (const rq_u32 *end = from + size; from < end; from += 4, to += 4 * stride) {
    __m256i v[4];
    for (int i = 0; i < 4; i++) {
      const __m128i low = _mm_loadu_si128((const __m128i *)(from + i * size));
      v[i] = _mm256_inserti128_si256(_mm256_castsi128_si256(low), _mm_loadu_si128((const __m128i *)(from + (i + 4) * size)), 1);
    }
    const __m256i a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpacklo_epi32(v[2], v[3]);
    const __m256i c = _mm256_unpackhi_epi32(v[0], v[1]), d = _mm256_unpackhi_epi32(v[2], v[3]);
    _mm256_storeu_si256((__m256i *)to, _mm256_unpacklo_epi64(a, b));
    _mm256_storeu_si256((__m256i *)(to + stride), _mm256_unpackhi_epi64(a, b));
    _mm256_storeu_si256((__m256i *)(to + 2 * stride), _mm256_unpacklo_epi64(c, d));
    _mm256_storeu_si256((__m256i *)(to + 3 * stride), _mm256_unpackhi_epi64(c, d));
  }
}

/* The number of 15 rising thresholds `t` that lie below each y, or 0 for a NaN: a binary search. A comparison gives -1
 * or 0, so the index so far is negative, and the thresholds of each step are listed by its low bits. */
RQ_FN void rq_count_below(rq_u32 *y, const float *t) {
  const __m256 v = (__m256)rq_load8(y);
  const __m256 first = _mm256_cmp_ps(v, _mm256_set1_ps(t[7]), _CMP_GT_OQ);
  __m256 next = _mm256_blendv_ps(_mm256_set1_ps(t[3]), _mm256_set1_ps(t[11]), first);
  __m256i at = _mm256_add_epi32(_mm256_slli_epi32((__m256i)first, 1), (__m256i)_mm256_cmp_ps(v, next, _CMP_GT_OQ));
  next = _mm256_permutevar_ps(_mm256_setr_ps(t[1], t[13], t[9], t[5], t[1], t[13], t[9], t[5]), at);
  at = _mm256_add_epi32(_mm256_add_epi32(at, at), (__m256i)_mm256_cmp_ps(v, next, _CMP_GT_OQ));
  next = _mm256_permutevar8x32_ps(_mm256_setr_ps(t[0], t[14], t[12], t[10], t[8], t[6], t[4], t[2]), at);
  at = _mm256_add_epi32(_mm256_add_epi32(at, at), (__m256i)_mm256_cmp_ps(v, next, _CMP_GT_OQ));
  _mm256_storeu_si256((__m256i *)y, _mm256_abs_epi32(at));
}

#endif
