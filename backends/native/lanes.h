/* The steps that move data between vector lanes, which compilers do badly: packing, and
 * repeating a value. Each has a portable form and an AVX2 form. None of them rounds anything. */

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
  } else {
    rq_pack(codes, data, RQ_RUN, bits);
  }
}

RQ_FN void rq_repeat(const rq_u32 *restrict from, rq_u32 *restrict to, int groups, const int size) {
  for (int i = 0; i < groups; i++)
    for (int j = 0; j < size; j += 8) _mm256_storeu_si256((__m256i *)(to + i * size + j), _mm256_set1_epi32((int)from[i]));
}

#endif
