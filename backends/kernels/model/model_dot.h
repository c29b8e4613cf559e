/* ---- From a vector's fields to its result ---- */

/* One operand as the caller has it. If `packed`, lanes follow each other without gaps; if not, each has a word. */
typedef struct {
  const rq_u32 *codes, *scales;
  rq_u32 g;
  int packed;
} rq_operand;

/* Both operands, in the types that rq_dot reads. */
typedef struct {
  rq_a_element a_codes[RQ_K];
  rq_b_element b_codes[RQ_K];
  rq_u8 a_scales[RQ_A_SCALES + 1], b_scales[RQ_B_SCALES + 1];
} rq_unpacked;

/* No bit outside the lane is looked at, since DPI-C leaves those above a vector's width undefined. */
RQ_FN rq_u32 rq_lane(const rq_u32 *words, int lane, int bits, int packed) {
  const int at = lane * (packed ? bits : 32), shift = at % 32;
  rq_u32 found = words[at / 32] >> shift;
  if (shift + bits > 32) found |= words[at / 32 + 1] << (32 - shift);
  return found & (0xFFFFFFFFu >> (32 - bits));
}

RQ_FN rq_run rq_unpack_operands(rq_unpacked *to, rq_operand a, rq_operand b) {
  const rq_run run = {{to->a_codes, to->a_scales, 0, 1, 1, 1}, {to->b_codes, to->b_scales, 0, 1, 1, 1}, 0, RQ_K};
  for (int k = 0; k < RQ_K; k++) {
    to->a_codes[k] = (rq_a_element)rq_lane(a.codes, k, rq_reading_a().element.bits, a.packed);
    to->b_codes[k] = (rq_b_element)rq_lane(b.codes, k, rq_reading_b().element.bits, b.packed);
  }
  for (int i = 0; i < RQ_A_SCALES; i++) to->a_scales[i] = (rq_u8)rq_lane(a.scales, i, rq_reading_a().scale.bits, a.packed);
  for (int i = 0; i < RQ_B_SCALES; i++) to->b_scales[i] = (rq_u8)rq_lane(b.scales, i, rq_reading_b().scale.bits, b.packed);
  return run;
}

/* The float32 scale of lane k. `block` is 0 for an operand that has none. */
RQ_FN rq_u32 rq_float_scale(rq_operand x, int k, int block) { return block ? x.scales[k / (block + !block)] : RQ_ONE; }

#if RQ_SUM_BITS /* 7.11 */

/* Returns the bit special. */
static int rq_compute(rq_operand a, rq_operand b, rq_u32 *words) {
  enum { count = (RQ_SUM_BITS + 31) / 32 };
  rq_unpacked unpacked;
  const rq_run run = rq_unpack_operands(&unpacked, a, b);
  int special = 0;
  rq_sum sum;
  rq_sum_start(&sum, rq_product(&run, 0).least);
  for (int k = 0; k < RQ_K; k++) {
    const rq_number product = rq_product(&run, k).value;
    special |= product.special;
    rq_sum_add(&sum, product);
  }
  rq_sum_carry(&sum);
  for (int i = 0; i < count; i++) words[i] = (rq_u32)sum.limbs[i];
  words[count - 1] &= 0xFFFFFFFFu >> (32 * count - RQ_SUM_BITS);
  return special != 0;
}

#elif RQ_EXACT_FACTORS /* 6.4, for operands with a G or float32 scales */

/* q * S, whose size is below 2^32. */
RQ_FN rq_number rq_scaled(const rq_dot_row *v, const rq_reading r, rq_u32 float_scale, int k) {
  return rq_times(rq_scaled_element(v, k, r).value, rq_unpack(float_scale, rq_float32()));
}

static rq_u32 rq_compute(rq_operand a, rq_operand b, rq_u32 addend) {
  rq_unpacked unpacked;
  const rq_run run = rq_unpack_operands(&unpacked, a, b);
  const rq_number c = rq_unpack(addend, rq_result_format());
  rq_ratio G = rq_ratio_one();
  int special = RQ_FINITE;
  rq_sum sum;
  rq_a_ratio(&G, a.g);
  rq_b_ratio(&G, b.g);
  rq_sum_start(&sum, RQ_RATIO_PLACE);
  for (int k = 0; k < RQ_K; k++) {
    const rq_number x = rq_scaled(&run.a, rq_reading_a(), rq_float_scale(a, k, RQ_A_FLOAT_BLOCK), k);
    const rq_number y = rq_scaled(&run.b, rq_reading_b(), rq_float_scale(b, k, RQ_B_FLOAT_BLOCK), k);
    special |= rq_times(x, y).special;
    /* The whole product may need 64 bits, so y comes in halves. */
    rq_ratio_add(&G, &sum, rq_times(x, rq_number_of(y.size & 0xFFFF, y.place, y.negative, RQ_FINITE)));
    rq_ratio_add(&G, &sum, rq_times(x, rq_number_of(y.size >> 16, y.place + 16, y.negative, RQ_FINITE)));
  }
  special |= c.special | (!G.is_real || (G.is_zero && special) ? RQ_NOT_A_NUMBER : RQ_FINITE);
  if (special) return rq_pattern(rq_special(special), rq_result_format(), RQ_NAN_ONES);
  rq_ratio_apply(&G, &sum);
  rq_sum_add(&sum, c);
  return rq_pattern(rq_finish_one(rq_sum_end(&sum), rq_unit()), rq_result_format(), RQ_NAN_ONES);
}

#else /* 7.8 and 7.9. Without factors, 6.4 is a unit too */

static rq_u32 rq_compute(rq_operand a, rq_operand b, rq_u32 addend) {
  rq_unpacked unpacked;
  rq_run run = rq_unpack_operands(&unpacked, a, b);
#if RQ_EPILOGUE
  enum { runs = (RQ_K + RQ_RUN - 1) / RQ_RUN };
  rq_u32 a_factors[runs], b_factors[runs], a_G, b_G;
  rq_ratio of_a = rq_ratio_one(), of_b = rq_ratio_one();
  rq_a_ratio(&of_a, a.g);
  rq_b_ratio(&of_b, b.g);
  a_G = rq_ratio_nearest(&of_a);
  b_G = rq_ratio_nearest(&of_b);
  for (int i = 0; i < runs; i++) {
    a_factors[i] = rq_mul(rq_float_scale(a, i * RQ_RUN, RQ_A_FLOAT_BLOCK), a_G);
    b_factors[i] = rq_mul(rq_float_scale(b, i * RQ_RUN, RQ_B_FLOAT_BLOCK), b_G);
  }
  run.a.factors = a_factors;
  run.b.factors = b_factors;
#endif
  return rq_dot(run.a, run.b, RQ_K, RQ_RUN, addend);
}

#endif
