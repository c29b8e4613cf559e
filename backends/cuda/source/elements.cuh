/* What the quantizing kernels share: what a block stores, and the codes of a run that lies in one block (3.10).
 *
 * RQ_ENCODER names the fast path for the element cast, and RQ_RECIPROCAL says whether to use that for division. */

/* `zeros` is null for a recipe without zero points. */
#define RQ_STORED rq_stored_scale *__restrict__ scales, rq_stored_zero *__restrict__ zeros

RQ_FN void rq_store_block(const rq_known &k, rq_index block, RQ_STORED) {
  scales[block] = (rq_stored_scale)k.scale;
  if (RQ_HAS_ZERO) zeros[block] = (rq_stored_zero)k.zero;
}

/* `given` are the caller's zero points, or null. */
RQ_FN void rq_settle_zero(rq_known &k, const rq_stored_zero *given, rq_index block) {
  if (RQ_HAS_ZERO && given) rq_give_zero(&k, given[block]);
  else rq_find_zero(&k);
}

/* A block's factors, in a form that stays in registers when it is passed. */
struct rq_block_constants {
  rq_u32 f[RQ_FACTORS];
};

RQ_FN rq_block_constants rq_constants_of(const rq_known &k) {
  rq_block_constants c;
  rq_block_factors(&k, c.f);
  return c;
}

/* The signs of 8 elements, each in the top bit of a nibble. Factors are positive, so these are the codes' signs. */
template <int N> RQ_FN rq_u32 rq_fp4_signs(const rq_run<rq_input, N> &run, int first) {
  if constexpr (sizeof(rq_input) == 2) {
    const rq_u32 *w = run.words + first / 2;
    const rq_u32 front = __byte_perm(w[0], w[1], 0x7531), back = __byte_perm(w[2], w[3], 0x7531);
    return (__byte_perm(front, back, 0x6420) >> 4 & 0x08080808u) | (__byte_perm(front, back, 0x7531) & 0x80808080u);
  } else {
    rq_u32 signs = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) signs |= (rq_widen(run, first + i) & RQ_SIGN) >> (28 - 4 * i);
    return signs;
  }
}

/* Whether the fast paths hold for a block with these factors. sources.py allows them only for products and
 * quotients, so with finite factors above 0, no y is NaN: a block that is not finite has a NaN factor. */
RQ_FN bool rq_is_ordinary(rq_u32 a, const rq_u32 *f) {
  if constexpr (RQ_RECIPROCAL) return rq_can_divide(a, f[0]);
  bool ordinary = true;
#pragma unroll
  for (int i = 0; i < RQ_FACTORS; i++) ordinary &= f[i] - 1 < RQ_MAX;
  return ordinary || RQ_ENCODER == RQ_PLAIN;
}

/* The packed codes of a run, for which rq_is_ordinary holds. N is a multiple of 8. */
template <int N> RQ_FN rq_run<rq_u8, N * RQ_BITS / 8> rq_code_run(const rq_run<rq_input, N> &run, const rq_u32 *f) {
  const rq_divisor by = RQ_RECIPROCAL ? rq_prepare(f[0]) : rq_divisor{};
  rq_run<rq_u8, N * RQ_BITS / 8> packed = {};
#pragma unroll
  for (int first = 0; first < N; first += 8) {
    rq_u32 y[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const rq_u32 x = rq_widen(run, first + i);
      y[i] = RQ_RECIPROCAL ? rq_quotient(x, by) : rq_element_input(x, f);
    }
    if constexpr (RQ_ENCODER == RQ_E2M1 && RQ_FP4_PAIRS) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) rq_set_field(packed, (first + i) / 2, 8, rq_fp4_pair(y[i], y[i + 1]));
    } else if constexpr (RQ_ENCODER == RQ_E2M1) {
      rq_u32 word = rq_fp4_signs(run, first) - RQ_FP4_ANCHOR * 0x11111111u;
#pragma unroll
      for (int i = 0; i < 8; i++) word += rq_fp4_anchored(y[i]) << (4 * i);
      packed.words[first / 8] = word;
    } else if constexpr (RQ_ENCODER != RQ_PLAIN) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) rq_set_field(packed, (first + i) / 2, 16, rq_fp8_pair<RQ_ENCODER>(y[i], y[i + 1]));
    } else {
#pragma unroll
      for (int i = 0; i < 8; i++) rq_set_field(packed, first + i, RQ_BITS, rq_element_code(y[i], f));
    }
  }
  return packed;
}

/* Stores the `count` codes in `word`, with zeros up to the end of the byte. */
RQ_FN void rq_store_codes(rq_u8 *to, rq_u64 word, int count) {
#pragma unroll 1
  for (int i = 0; 8 * i < count * RQ_BITS; i++) to[i] = (rq_u8)(word >> (8 * i));
}
