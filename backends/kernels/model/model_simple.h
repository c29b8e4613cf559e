/* ---- An element at a time, since this recipe's scale needs only a, and its codes only the scale ---- */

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
