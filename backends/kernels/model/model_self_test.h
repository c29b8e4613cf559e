static int rq_count_differences(const rq_u32 *found, const rq_u32 *expected, int count) {
  int wrong = 0;
  for (int i = 0; i < count; i++) wrong += found[i] != expected[i];
  return wrong;
}

/* The number of results that differ from the reference's: 0 in a sound build. */
RQ_EXPORT int rq_model_self_test(void) {
  enum { lanes = (RQ_ROWS(rq_quantize_tests[0]) - 3 - RQ_HAS_ZERO) / 2 };
  rq_u32 found[lanes + RQ_TRANSFORM], zero_point;
  int wrong = 0;
  for (int i = 0; i < RQ_ROWS(rq_quantize_tests); i++) { /* A, g, the scale, the inputs, the codes, any zero point */
    const rq_u32 *row = rq_quantize_tests[i];
    wrong += rq_model_global(row[0]) != row[1];
    wrong += rq_model_quantize_block(row + 3, lanes, row[1], row[0], found, &zero_point) != row[2];
    wrong += rq_count_differences(found, row + 3 + lanes, lanes);
    wrong += rq_count_differences(&zero_point, row + 3 + 2 * lanes, RQ_HAS_ZERO);
#if RQ_SIMPLE
    wrong += rq_model_quantize(row + 3, lanes, row[1], row[0], found) != row[2];
    wrong += rq_count_differences(found, row + 3 + lanes, lanes);
#endif
  }
  for (int i = 0; i < RQ_ROWS(rq_dequantize_tests); i++) { /* g, the scale, the codes, the values, any zero point */
    const rq_u32 *row = rq_dequantize_tests[i], A = rq_model_implied_amax(row[0]);
    rq_model_dequantize_block(row + 2, lanes, row[1], RQ_HAS_ZERO * row[1 + 2 * lanes + RQ_HAS_ZERO], row[0], A, found);
    wrong += rq_count_differences(found, row + 2 + lanes, lanes);
#if RQ_SIMPLE
    rq_model_dequantize(row + 2, lanes, row[1], row[0], A, found);
    wrong += rq_count_differences(found, row + 2 + lanes, lanes);
#endif
  }
#if RQ_TRANSFORM
  for (int i = 0; i < RQ_ROWS(rq_transform_tests); i++) { /* a run, and its transform */
    rq_model_transform(rq_transform_tests[i], found);
    wrong += rq_count_differences(found, rq_transform_tests[i] + RQ_TRANSFORM, RQ_TRANSFORM);
  }
#endif
  return wrong;
}
