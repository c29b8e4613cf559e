/* Numbers to codes. Returns whether it met a NaN that the cast refuses. */

/* What is cast: x, or its neighbour under stochastic rounding. A float64 finds that in its own precision. */
RQ_FN rq_u32 rq_cast_input(rq_input x, const rq_u32 *random) {
#if RQ_STOCHASTIC
  if (sizeof(rq_input) == 8) return rq_load((rq_input)rq_round_wide_at_random(x, *random, rq_the_cast().format));
  return rq_round_at_random(rq_load(x), *random, rq_the_cast().format);
#else
  (void)random;
  return rq_load(x);
#endif
}

/* `x` and `random` go on to the end of a run. */
RQ_LOOP int rq_encode_tile(const rq_input *restrict x, const rq_u32 *restrict random, rq_u8 *restrict bytes, int count,
                           const char *next) {
  rq_u32 codes[RQ_RUN] RQ_ALIGNED;
  rq_u8 last[RQ_RUN] RQ_ALIGNED;
  rq_i32 largest = 0;
  for (int at = 0; at < count; at += RQ_RUN) {
    rq_prefetch_run(next, at, count, sizeof(rq_input));
    rq_prefetch_results(bytes + at, RQ_RUN);
    for (int i = 0; i < RQ_RUN; i++) {
      const rq_u32 y = rq_cast_input(x[at + i], random + RQ_STOCHASTIC * (at + i));
      codes[i] = rq_code(y);
      if (RQ_REFUSES_NAN) largest = rq_imax(largest, rq_size(y));
    }
    rq_pack_run(codes, at + RQ_RUN <= count ? bytes + at : last, 8);
  }
  RQ_COPY(bytes + (count & -RQ_RUN), last, (unsigned)count % RQ_RUN);
  return rq_is_nan((rq_u32)largest);
}

rq_i64 rq_encode_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_u8 *codes, const char *noise,
                       rq_i64 noise_size, rq_i64 noise_width) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  rq_u32 random[RQ_STOCHASTIC ? RQ_BUFFER : 1] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  int refused = 0;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_row row = rq_find_row(t, item, 0);
    const rq_i64 element = row.index * rq_columns(t) + item.start;
    const rq_input *tile = rq_fetch(t, x + row.offset, item.count, sizeof(rq_input), spare);
    if (RQ_STOCHASTIC) rq_read_noise(noise + element * noise_size, noise_size, noise_width, random, item.count);
    tile = rq_pad_tile(tile, item.count, RQ_RUN, sizeof(rq_input), spare);
    refused |= rq_encode_tile(tile, random, codes + element, item.count, x + rq_next_offset(t, number, end));
  }
  rq_leave(mode);
  return refused;
}
