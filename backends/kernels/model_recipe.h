/* ---- The interface. Every number is a bit pattern ----
 *
 * x and a dequantized value have the model's input type. a, A and g are float32. A recipe without a global
 * scale ignores g and A, so 0 will do for both. */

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

/* A block's stored scale (3.10, steps 2 to 5). */
RQ_EXPORT rq_u32 rq_model_scale(rq_u32 a, rq_u32 g, rq_u32 A) { return rq_scale(a & RQ_MAGNITUDE, g, A); }

/* An element's code (3.10, steps 6 and 7). */
RQ_EXPORT rq_u32 rq_model_code(rq_u32 x, rq_u32 scale, rq_u32 g, rq_u32 A) {
  rq_u32 f[RQ_FACTORS];
  rq_factors(scale, g, A, f);
  return rq_element(rq_load((rq_input)x), f);
}

/* An element's dequantized value (3.9). */
RQ_EXPORT rq_u32 rq_model_value(rq_u32 code, rq_u32 scale, rq_u32 g, rq_u32 A) {
  rq_u32 f[RQ_DECODE_FACTORS];
  rq_decode_factors(scale, g, A, f);
  return rq_store(rq_value(code, f));
}

/* One block of `count` elements. Returns its scale. */
RQ_EXPORT rq_u32 rq_model_quantize(const rq_u32 *x, int count, rq_u32 g, rq_u32 A, rq_u32 *codes) {
  rq_u32 a = 0, scale;
  for (int i = 0; i < count; i++) a = rq_model_amax(a, x[i]);
  scale = rq_model_scale(a, g, A);
  for (int i = 0; i < count; i++) codes[i] = rq_model_code(x[i], scale, g, A);
  return scale;
}

RQ_EXPORT void rq_model_dequantize(const rq_u32 *codes, int count, rq_u32 scale, rq_u32 g, rq_u32 A, rq_u32 *values) {
  for (int i = 0; i < count; i++) values[i] = rq_model_value(codes[i], scale, g, A);
}

/* The number of results that differ from the reference's: 0 in a sound build. */
RQ_EXPORT int rq_model_self_test(void) {
  enum { lanes = (RQ_ROWS(rq_quantize_tests[0]) - 3) / 2 };
  rq_u32 found[lanes];
  int wrong = 0;
  for (int i = 0; i < RQ_ROWS(rq_quantize_tests); i++) { /* A, g, the scale, the inputs, the codes */
    const rq_u32 *row = rq_quantize_tests[i];
    wrong += rq_model_global(row[0]) != row[1];
    wrong += rq_model_quantize(row + 3, lanes, row[1], row[0], found) != row[2];
    for (int lane = 0; lane < lanes; lane++) wrong += found[lane] != row[3 + lanes + lane];
  }
  for (int i = 0; i < RQ_ROWS(rq_dequantize_tests); i++) { /* g, the scale, the codes, the values */
    const rq_u32 *row = rq_dequantize_tests[i];
    rq_model_dequantize(row + 2, lanes, row[1], row[0], rq_model_implied_amax(row[0]), found);
    for (int lane = 0; lane < lanes; lane++) wrong += found[lane] != row[2 + lanes + lane];
  }
  return wrong;
}
