/* Block quantization. Each stage is a flat loop over one tile, which the compiler vectorises and the cache holds:
 * the statistics (measure.h), any search (search.h), the scales and their factors (scales.h), the codes, and packing. */

/* Each pair is {g, A}. Whichever `known` does not name is computed from the other: 1 for g, 2 for A. */
RQ_LOOP void rq_complete(rq_u32 *pair, rq_i64 known) {
  if (!(known & 1)) pair[0] = rq_global(pair[1]);
  if (!(known & 2)) pair[1] = rq_implied_amax(pair[0]);
}

rq_i64 rq_complete_globals(rq_u32 *globals, rq_i64 pairs, rq_i64 known) {
  const rq_mode mode = rq_enter();
  for (rq_i64 i = 0; i < pairs; i++) rq_complete(globals + 2 * i, known);
  rq_leave(mode);
  return 0;
}

RQ_LOOP void rq_store_blocks(const rq_facts *restrict of, rq_stored_scale *restrict scales, rq_stored_zero *restrict zeros,
                             rq_i64 at, int count, int shared) {
  if (shared) { /* other items touch these blocks too, and store the same values */
    for (int i = 0; i < count; i++) {
      __atomic_store_n(scales + at + i, (rq_stored_scale)of->scale[i], __ATOMIC_RELAXED);
      if (RQ_HAS_ZERO) __atomic_store_n(zeros + at + i, (rq_stored_zero)of->zero[i], __ATOMIC_RELAXED);
    }
    return;
  }
  for (int i = 0; i < count; i++) scales[at + i] = (rq_stored_scale)of->scale[i];
  if (RQ_HAS_ZERO) for (int i = 0; i < count; i++) zeros[at + i] = (rq_stored_zero)of->zero[i];
}

/* Codes stay 32 bits wide until they are packed: given a narrow result, gcc narrows every step on its own.
 * y has a loop of its own, as a processor overlaps more turns of a short loop.
 * With a `step` of 0, all the elements have the same factors. */
RQ_FN void rq_code_run(const rq_input *restrict x, const rq_u32 *restrict factors, const int step, rq_u32 *restrict codes,
                       const int count) {
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_FACTORS];
    for (int k = 0; k < RQ_FACTORS; k++) f[k] = factors[k * RQ_BUFFER + i * step];
    codes[i] = rq_element_input(rq_load(x[i]), f);
  }
#if defined(RQ_THRESHOLDS) && defined(__AVX2__)
  static const float thresholds[15] = {RQ_THRESHOLDS};
  if (count == RQ_RUN) {
    for (int i = 0; i < count; i += 8) rq_count_below(codes + i, thresholds);
    return;
  }
#endif
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_FACTORS];
    for (int k = 0; k < RQ_FACTORS; k++) f[k] = factors[k * RQ_BUFFER + i * step];
    codes[i] = rq_element_code(codes[i], f);
  }
}

/* `next` is what the following item will read. */
RQ_LOOP void rq_code_tile(const rq_input *x, const rq_u32 *factors, rq_u8 *data, int count, const char *next) {
  rq_u32 codes[RQ_RUN] RQ_ALIGNED;
  int i = 0;
  for (; i + RQ_RUN <= count; i += RQ_RUN) {
    rq_prefetch(next, i * (rq_i64)sizeof(rq_input), RQ_RUN * sizeof(rq_input));
    rq_code_run(x + i, factors + i, 1, codes, RQ_RUN);
    rq_pack_run(codes, data + i / 8 * RQ_BITS, RQ_BITS);
  }
  rq_code_run(x + i, factors + i, 1, codes, count - i);
  rq_pack(codes, data + i / 8 * RQ_BITS, count - i, RQ_BITS);
}

/* The same for whole runs that each lie in one block. The factors are those of the blocks. */
RQ_LOOP void rq_code_long_blocks(const rq_input *x, const rq_u32 *factors, rq_blocks b, rq_u8 *data, int count, const char *next) {
  rq_u32 codes[RQ_RUN] RQ_ALIGNED;
  for (int block = 0, i = 0; block < b.count; block++) {
    for (const int end = rq_block_end(b, block, count); i < end; i += RQ_RUN) {
      rq_prefetch(next, i * (rq_i64)sizeof(rq_input), RQ_RUN * sizeof(rq_input));
      rq_code_run(x + i, factors + block, 0, codes, RQ_RUN);
      rq_pack_run(codes, data + i / 8 * RQ_BITS, RQ_BITS);
    }
  }
}

/* `measured` has a record for each block, or is null if every item holds whole blocks. The caller's scales and zero
 * points may be null too. */
rq_i64 rq_quantize_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_u32 *globals,
                         const rq_measured *measured, const rq_stored_scale *given_scales, const rq_stored_zero *given_zeros,
                         rq_stored_scale *scales, rq_stored_zero *zeros, rq_u8 *data) {
  const rq_given all = {given_scales, given_zeros};
  rq_u32 by_block[RQ_FACTORS][RQ_BUFFER] RQ_ALIGNED, by_column[RQ_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  rq_reader in;
  rq_facts of;
  const rq_mode mode = rq_enter();
  rq_open(&in, t, x);
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    rq_row row = rq_find_row(t, item, 0);
    const rq_i64 at = rq_first_block(b, row);
    const rq_given given = rq_given_from(all, at);
    const int is_long = item.count % RQ_RUN == 0 && (b.count == 1 || (b.size | b.head) % RQ_RUN == 0);

    rq_take_globals(&of, globals, row);
    if (measured) rq_recall(measured + at, &of, b.count);
    else rq_measure_item(&in, item, b, &of);
#if RQ_CANDIDATES > 1
    if (measured) for (int i = 0; i < b.count; i++) of.t[i] = measured[at + i].t;
    else if (!given.scales) rq_search(&in, item, b, &of, given);
#endif
    rq_settle_blocks(&of, given, by_block, b.count);
    rq_store_blocks(&of, scales, zeros, at, b.count, measured != 0);
    for (int k = 0; k < RQ_FACTORS && !is_long; k++) rq_spread(by_block[k], by_column[k], b, item.count);

    const rq_item following = rq_find_item(t, number + 1 < end ? number + 1 : number);
    for (rq_i64 r = 0; r < item.rows; r++) {
      if (r) row = rq_find_row(t, item, r);
      const rq_input *tile = rq_read_tile(&in, row, item.count);
      const char *next = x + rq_find_row(t, following, r).offset;
      rq_u8 *to = data + rq_packed_offset(t, item, row);
      if (is_long) rq_code_long_blocks(tile, by_block[0], b, to, item.count, next);
      else rq_code_tile(tile, by_column[0], to, item.count, next);
    }
  }
  rq_leave(mode);
  return 0;
}
