/* ---- The interface. Every number is a bit pattern ---- */

/* The code of x, or -1 for a NaN that the format cannot hold and that was given no code (2.5). */
RQ_EXPORT int rq_model_encode(rq_word x) {
  const rq_u32 value = rq_load((rq_input)x);
  const int refuses_nan = RQ_REFUSES_NAN;
  return refuses_nan && rq_is_nan(value) ? -1 : (int)rq_code(value);
}

/* The value of a code, as a float32 (1.6). */
RQ_EXPORT rq_u32 rq_model_decode(rq_u32 code) { return rq_code_value(code); }

/* The number of results that differ from the reference's: 0 in a sound build. */
RQ_EXPORT int rq_model_self_test(void) {
  int wrong = 0;
  for (int i = 0; i < RQ_ROWS(rq_encode_tests); i++)
    wrong += rq_model_encode(rq_encode_tests[i][0]) != (int)rq_encode_tests[i][1];
  for (int i = 0; i < RQ_ROWS(rq_decode_tests); i++)
    wrong += rq_model_decode((rq_u32)rq_decode_tests[i][0]) != rq_decode_tests[i][1];
  return wrong;
}
