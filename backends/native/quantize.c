/* Block quantization. Each stage is a flat loop over one tile, which the compiler vectorises and the cache holds:
 * the amax of each column, of each block, the scales, their factors, the codes, and packing. */

/* ---- Amax ---- */

RQ_LOOP rq_i32 rq_tile_amax(const rq_input *x, int count) {
  rq_i32 largest = 0;
  for (int i = 0; i < count; i++) largest = rq_imax(largest, rq_size(rq_load(x[i])));
  if (rq_is_finite((rq_u32)largest)) return largest;
  largest = 0;
  for (int i = 0; i < count; i++) largest = rq_imax(largest, rq_finite_size(rq_load(x[i])));
  return largest;
}

/* Returns the largest finite size among the items. Their bands must be single rows. */
rq_i64 rq_amax_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  rq_i32 largest = 0;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const char *from = x + rq_find_row(t, item, 0).offset;
    largest = rq_imax(largest, rq_tile_amax(rq_fetch(t, from, item.count, sizeof(rq_input), spare), item.count));
  }
  return largest;
}

/* The amax of each of `groups` runs of 16 or 32 inputs, or of sizes. `groups` is a multiple of 8. */
RQ_LOOP void rq_group_amax(const void *from, int raw, rq_i32 *amax, int groups, int size) {
  if (raw && size == 16) rq_fold_groups(from, 1, amax, groups, 16);
  else if (raw) rq_fold_groups(from, 1, amax, groups, 32);
  else if (size == 16) rq_fold_groups(from, 0, amax, groups, 16);
  else rq_fold_groups(from, 0, amax, groups, 32);
}

RQ_LOOP void rq_column_amax(const rq_input *restrict x, rq_i32 *restrict sizes, int count, int first_row) {
  if (first_row) for (int i = 0; i < count; i++) sizes[i] = rq_size(rq_load(x[i]));
  else for (int i = 0; i < count; i++) sizes[i] = rq_imax(sizes[i], rq_size(rq_load(x[i])));
}

/* The amax of each block, from that of each column. */
RQ_LOOP void rq_block_amax(rq_i32 *restrict sizes, rq_i32 *restrict amax, rq_blocks b, int count) {
  if (b.size == 1) {
    RQ_COPY(amax, sizes, 4 * (rq_u64)count);
  } else if (rq_is_common(b)) {
    for (int i = count; i % (8 * b.size); i++) sizes[i] = 0;
    rq_group_amax(sizes, 0, amax, (b.count + 7) / 8 * 8, (int)b.size);
  } else {
    for (int i = 0, j = 0; i < b.count; i++) {
      rq_i32 largest = 0;
      for (const int end = rq_block_end(b, i, count); j < end; j++) largest = rq_imax(largest, sizes[j]);
      amax[i] = largest;
    }
  }
}

static void rq_item_amax(const rq_geometry *t, rq_item item, rq_blocks b, const char *x, rq_i32 *amax) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  rq_i32 sizes[RQ_BUFFER] RQ_ALIGNED;
  for (rq_i64 r = 0; r < item.rows; r++) {
    const rq_input *tile = rq_fetch(t, x + rq_find_row(t, item, r).offset, item.count, sizeof(rq_input), spare);
    if (item.rows == 1 && rq_is_common(b) && item.count % (8 * b.size) == 0) {
      rq_group_amax(tile, 1, amax, b.count, (int)b.size);
      return;
    }
    rq_column_amax(tile, sizes, item.count, r == 0);
  }
  rq_block_amax(sizes, amax, b, item.count);
}

/* The first pass for blocks that are larger than an item: raises `measured`, which threads share, to each
 * block's amax. */
rq_i64 rq_measure_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_i32 *measured) {
  rq_i32 amax[RQ_BUFFER] RQ_ALIGNED;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    rq_i32 *shared = measured + rq_find_row(t, item, 0).scale_row * b.per_row + b.first;
    rq_item_amax(t, item, b, x, amax);
    for (int i = 0; i < b.count; i++) {
      rq_i32 seen = __atomic_load_n(shared + i, __ATOMIC_RELAXED);
      while (seen < amax[i] && !__atomic_compare_exchange_n(shared + i, &seen, amax[i], 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    }
  }
  return 0;
}

/* ---- Scales ---- */

/* globals is {g, A}. Whichever `known` does not name is computed from the other: 1 for g, 2 for A. */
RQ_LOOP void rq_complete(rq_u32 *globals, rq_i64 known) {
  if (!(known & 1)) globals[0] = rq_global(globals[1]);
  if (!(known & 2)) globals[1] = rq_implied_amax(globals[0]);
}

rq_i64 rq_complete_globals(rq_u32 *globals, rq_i64 known) {
  const rq_mode mode = rq_enter();
  rq_complete(globals, known);
  rq_leave(mode);
  return 0;
}

RQ_LOOP void rq_scale_tile(const rq_i32 *restrict amax, const rq_stored_scale *restrict given, rq_u32 g, rq_u32 A,
                           rq_u32 *restrict scales, int count) {
  if (given) for (int i = 0; i < count; i++) scales[i] = rq_mark(given[i], (rq_u32)amax[i]);
  else for (int i = 0; i < count; i++) scales[i] = rq_scale((rq_u32)amax[i], g, A);
}

RQ_LOOP void rq_store_scales(const rq_u32 *restrict scales, rq_stored_scale *restrict stored, int count) {
  for (int i = 0; i < count; i++) stored[i] = (rq_stored_scale)scales[i];
}

RQ_LOOP void rq_factor_tile(const rq_u32 *restrict scales, rq_u32 g, rq_u32 A, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_FACTORS];
    rq_factors(scales[i], g, A, f);
    for (int k = 0; k < RQ_FACTORS; k++) factors[k][i] = f[k];
  }
}

/* ---- Elements ---- */

/* Codes stay 32 bits wide until they are packed: given a narrow result, gcc narrows every step on its own. */
RQ_FN void rq_code_run(const rq_input *restrict x, const rq_u32 *restrict factors, rq_u32 *restrict codes, const int count) {
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_FACTORS];
    for (int k = 0; k < RQ_FACTORS; k++) f[k] = factors[k * RQ_BUFFER + i];
    codes[i] = rq_element(rq_load(x[i]), f);
  }
}

/* `next` is what the following item will read. */
RQ_LOOP void rq_code_tile(const rq_input *x, const rq_u32 *factors, rq_u8 *data, int count, const char *next) {
  rq_u32 codes[RQ_RUN] RQ_ALIGNED;
  int i = 0;
  for (; i + RQ_RUN <= count; i += RQ_RUN) {
    rq_prefetch(next, i * (rq_i64)sizeof(rq_input), RQ_RUN * sizeof(rq_input));
    rq_code_run(x + i, factors + i, codes, RQ_RUN);
    rq_pack_run(codes, data + i / 8 * RQ_BITS, RQ_BITS);
  }
  rq_code_run(x + i, factors + i, codes, count - i);
  rq_pack(codes, data + i / 8 * RQ_BITS, count - i, RQ_BITS);
}

/* `measured` holds each block's amax, or is null if every item holds whole blocks. `given` are the caller's
 * scales, or null. */
rq_i64 rq_quantize_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_u32 *globals,
                         const rq_i32 *measured, const rq_stored_scale *given, rq_stored_scale *stored, rq_u8 *data) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  rq_i32 amax[RQ_BUFFER] RQ_ALIGNED;
  rq_u32 scales[RQ_BUFFER] RQ_ALIGNED, by_block[RQ_FACTORS][RQ_BUFFER] RQ_ALIGNED, by_column[RQ_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    rq_row row = rq_find_row(t, item, 0);
    const rq_i64 at = row.scale_row * b.per_row + b.first;

    if (!measured) rq_item_amax(t, item, b, x, amax);
    rq_scale_tile(measured ? measured + at : amax, given ? given + at : 0, globals[0], globals[1], scales, b.count);
    if (!measured) rq_store_scales(scales, stored + at, b.count);
    else /* other items touch these blocks too, and store the same values */
      for (int i = 0; i < b.count; i++) __atomic_store_n(stored + at + i, (rq_stored_scale)scales[i], __ATOMIC_RELAXED);
    rq_factor_tile(scales, globals[0], globals[1], by_block, b.count);
    for (int k = 0; k < RQ_FACTORS; k++) rq_spread(by_block[k], by_column[k], b, item.count);

    const rq_item following = rq_find_item(t, number + 1 < end ? number + 1 : number);
    for (rq_i64 r = 0; r < item.rows; r++) {
      if (r) row = rq_find_row(t, item, r);
      const rq_input *tile = rq_fetch(t, x + row.offset, item.count, sizeof(rq_input), spare);
      const char *next = x + rq_find_row(t, following, r).offset;
      rq_code_tile(tile, by_column[0], data + rq_packed_offset(t, item, row), item.count, next);
    }
  }
  rq_leave(mode);
  return 0;
}
