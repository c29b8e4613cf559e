/* An operand's factors for the epilogue (7.9, step 1). rq_tensor_factor is rendered, and gives rne(G) or else NaN. */

/* One thread a row. `scales` is [blocks, rows], or null for ones, and `factors` is [runs, rows]. A block holds
 * `runs_a_block` runs. g and A may be null, and `step` is 1 if each row has its own. */
RQ_KERNEL rq_factors(
    const rq_float_scale *__restrict__ scales, const rq_u32 *__restrict__ g, const rq_u32 *__restrict__ A, rq_i64 step,
    rq_i64 rows, rq_i64 runs, rq_i64 runs_a_block, rq_u32 *__restrict__ factors, rq_u32 *__restrict__ not_real) {
  const rq_index row = rq_thread();
  if (row >= rows) return;
  const rq_format single = rq_float32(), stored = RQ_FLOAT_SCALE;
  const rq_u32 G = rq_tensor_factor(g ? g[row * step] : RQ_ONE, A ? A + row * step : A);
  if (rq_is_nan(G)) *not_real = 1;
  for (rq_index run = 0; run < runs; run++) {
    const rq_number S = scales ? rq_unpack(scales[run / runs_a_block * rows + row], stored) : rq_integer(1, 0);
    factors[run * rows + row] = rq_pattern(rq_finish_one(rq_times(S, rq_unpack(G, single)), rq_ieee(single)), single, 0);
  }
}
