/* ---- The interface. Every number is a bit pattern ----
 *
 * x and a dequantized value have the model's input type. a, A and g are float32. A recipe without a global
 * scale ignores g and A, and one without a zero point ignores that, so 0 will do. Arrays hold `count` elements of one
 * block, in row-major order. Under a transform, every x is one that rq_model_transform has given. */

/* A block's amax a so far, with one more element. Start from 0. */
RQ_EXPORT rq_u32 rq_model_amax(rq_u32 a, rq_u32 x) { return rq_max(a, rq_load((rq_input)x)); }

/* The tensor's amax A so far, with one more element. Start from 0. Only finite elements count (3.3). */
RQ_EXPORT rq_u32 rq_model_tensor_amax(rq_u32 A, rq_u32 x) {
  return rq_max(A, (rq_u32)rq_finite_size(rq_load((rq_input)x)));
}

/* The global scale g (3.10, step 1). */
RQ_EXPORT rq_u32 rq_model_global(rq_u32 A) { return rq_global(A & RQ_MAGNITUDE); }

/* The A to use where only g is known (3.11). */
RQ_EXPORT rq_u32 rq_model_implied_amax(rq_u32 g) { return rq_implied_amax(g); }

static rq_known rq_measured(const rq_u32 *x, int count, rq_u32 g, rq_u32 A) {
  rq_known k = rq_begin(g, A);
  for (int i = 0; i < count; i++) rq_observe(&k, rq_load((rq_input)x[i]));
  return k;
}

static void rq_code_block(const rq_known *k, const rq_u32 *x, int count, rq_u32 *codes) {
  rq_u32 f[RQ_FACTORS];
  rq_block_factors(k, f);
  for (int i = 0; i < count; i++) codes[i] = rq_element(rq_load((rq_input)x[i]), f);
}

/* The candidate that a block takes (3.16). */
static int rq_search(rq_known k, const rq_u32 *x, int count) {
  int choice = 0;
#if RQ_CANDIDATES > 1
  rq_u32 least = 0, f[RQ_FACTORS], e[RQ_ERROR_FACTORS];
  for (int candidate = 0; candidate < RQ_CANDIDATES; candidate++) {
    rq_u32 error = 0;
    rq_find_scale(&k, candidate), rq_find_zero(&k), rq_block_factors(&k, f), rq_error_factors(&k, e);
    for (int i = 0; i < count; i++) {
      const rq_u32 value = rq_load((rq_input)x[i]);
      error = rq_add(error, rq_error(value, rq_element(value, f), e));
    }
    if (candidate == 0 || rq_less(error, least)) least = error, choice = candidate;
  }
#endif
  (void)k, (void)x, (void)count;
  return choice;
}

/* One block's stored scale, after any search. It writes the codes and the stored zero point. */
RQ_EXPORT rq_u32 rq_model_quantize_block(const rq_u32 x[], int count, rq_u32 g, rq_u32 A, rq_u32 codes[], rq_u32 *zero_point) {
  rq_known k = rq_measured(x, count, g, A);
  rq_find_scale(&k, rq_search(k, x, count));
  rq_find_zero(&k);
  rq_code_block(&k, x, count, codes);
  *zero_point = k.zero;
  return k.scale;
}

/* The same under a caller's scale and zero point (3.11). It returns that scale, unless the block is not finite. */
RQ_EXPORT rq_u32 rq_model_quantize_given(const rq_u32 x[], int count, rq_u32 scale, rq_u32 zero_point, rq_u32 g, rq_u32 A, rq_u32 codes[]) {
  rq_known k = rq_measured(x, count, g, A);
  rq_give_scale(&k, scale);
  rq_give_zero(&k, zero_point);
  rq_code_block(&k, x, count, codes);
  return k.scale;
}

/* A block's stored zero point under a caller's scale (3.15). */
RQ_EXPORT rq_u32 rq_model_zero_point(const rq_u32 x[], int count, rq_u32 scale, rq_u32 g, rq_u32 A) {
  rq_known k = rq_measured(x, count, g, A);
  rq_give_scale(&k, scale);
  rq_find_zero(&k);
  return k.zero;
}

/* It writes one block's dequantized values (3.9). */
RQ_EXPORT void rq_model_dequantize_block(const rq_u32 codes[], int count, rq_u32 scale, rq_u32 zero_point, rq_u32 g, rq_u32 A, rq_u32 values[]) {
  rq_u32 f[RQ_DECODE_FACTORS];
  rq_value_factors(scale, zero_point, g, A, f);
  for (int i = 0; i < count; i++) values[i] = rq_store(rq_value(codes[i], f));
}
