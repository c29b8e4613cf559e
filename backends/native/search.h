/* A scale chosen by least error (3.16). One thread adds up all of a block's error, in order. */

#if RQ_CANDIDATES > 1

/* An element's factors, and then its error's. */
#define RQ_SEARCH_FACTORS (RQ_FACTORS + RQ_ERROR_FACTORS)
/* Columns that are taken at a time, where an item is wider than a tile can be. Every transform divides it. */
#define RQ_PIECE 1024

RQ_FN void rq_input_loop(rq_facts *of, const int candidate, int count) {
  for (int i = 0; i < rq_padded(count); i++) {
    const rq_known k = rq_statistics(of, i);
    of->t[i] = rq_scale_input(&k, candidate);
  }
}

/* Each candidate has a loop of its own, as one that chose among them would not be vectorised. */
RQ_LOOP void rq_input_tile(rq_facts *of, int candidate, int count) {
#define RQ_CANDIDATE(n) case n: rq_input_loop(of, n, count); break;
  switch (candidate) { RQ_EACH_CANDIDATE }
}

RQ_LOOP void rq_error_factor_tile(const rq_facts *restrict of, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  for (int i = 0; i < rq_padded(count); i++) {
    const rq_known k = rq_with_zero(of, i);
    rq_u32 f[RQ_ERROR_FACTORS];
    rq_error_factors(&k, f);
    for (int n = 0; n < RQ_ERROR_FACTORS; n++) factors[n][i] = f[n];
  }
}

RQ_LOOP void rq_term_tile(const rq_input *restrict x, const rq_u32 *restrict factors, rq_u32 *restrict terms, int count) {
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_SEARCH_FACTORS];
    for (int n = 0; n < RQ_SEARCH_FACTORS; n++) f[n] = factors[n * RQ_BUFFER + i];
    terms[i] = rq_error_of(rq_load(x[i]), rq_element_rounded(rq_load(x[i]), f), f + RQ_FACTORS);
  }
}

RQ_LOOP void rq_add_terms(const rq_u32 *restrict terms, rq_u32 *restrict errors, rq_blocks b, int count) {
  int i = 0, j = 0;
  if (b.size == 1)
    for (; i < count; i++) errors[i] = rq_add(errors[i], terms[i]);
  for (; i < b.count; i++)
    for (const int end = rq_block_end(b, i, count); j < end; j++) errors[i] = rq_add(errors[i], terms[j]);
}

/* Where a tile is RQ_N blocks or a multiple, each block gets a lane, and their sums advance together. */
RQ_FN int rq_fills_lanes(rq_blocks b, int count) { return b.size % 4 == 0 && count <= RQ_MAX_TILE && count % (RQ_N * b.size) == 0; }

RQ_LOOP void rq_interleave_tile(const rq_input *restrict x, rq_u32 *restrict spare, rq_u32 *restrict lanes, rq_blocks b) {
  const rq_u32 *values = sizeof(rq_input) == 4 ? (const rq_u32 *)x : spare;
  const int size = (int)b.size;
  if (sizeof(rq_input) != 4) for (int i = 0; i < rq_whole_runs(b.count * size); i++) spare[i] = rq_load(x[i]);
  for (int i = 0; i < b.count; i += RQ_N) rq_interleave(values + i * size, lanes + i, size, b.count);
}

RQ_LOOP void rq_add_lanes(const rq_u32 *restrict lanes, const rq_u32 *restrict factors, rq_u32 *restrict q,
                          rq_u32 *restrict errors, rq_blocks b) {
  const int count = b.count & -RQ_N;
  for (int j = 0; j < b.size; j++) {
    for (int i = 0; i < count; i++) {
      rq_u32 f[RQ_FACTORS];
      for (int n = 0; n < RQ_FACTORS; n++) f[n] = factors[n * RQ_BUFFER + i];
      q[j * count + i] = rq_element_rounded(lanes[j * count + i], f);
    }
  }
  for (int j = 0; j < b.size; j++) {
    for (int i = 0; i < count; i++) {
      rq_u32 e[RQ_ERROR_FACTORS];
      for (int n = 0; n < RQ_ERROR_FACTORS; n++) e[n] = factors[(RQ_FACTORS + n) * RQ_BUFFER + i];
      errors[i] = rq_add(errors[i], rq_error_of(lanes[j * count + i], q[j * count + i], e));
    }
  }
}

RQ_LOOP void rq_keep_least(const rq_u32 *restrict errors, const rq_u32 *restrict t, rq_u32 *restrict least,
                           rq_u32 *restrict chosen, int count, int is_first) {
  for (int i = 0; i < rq_padded(count); i++) {
    const rq_u32 wins = 0u - (rq_u32)(is_first | rq_less(errors[i], least[i]));
    least[i] = (errors[i] & wins) | (least[i] & ~wins);
    chosen[i] = (t[i] & wins) | (chosen[i] & ~wins);
  }
}

/* Leaves the chosen t of each block in `of`. The item holds whole blocks, and may be of any width. */
static void rq_search(rq_reader *in, rq_item item, rq_blocks b, rq_facts *of, rq_given given) {
  rq_u32 by_block[RQ_SEARCH_FACTORS][RQ_BUFFER] RQ_ALIGNED, by_column[RQ_SEARCH_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  rq_u32 terms[RQ_BUFFER] RQ_ALIGNED, errors[RQ_BUFFER] RQ_ALIGNED, least[RQ_BUFFER] RQ_ALIGNED, chosen[RQ_BUFFER] RQ_ALIGNED;
  const int width = item.count <= RQ_MAX_TILE ? item.count : RQ_PIECE;
  for (int i = 0; i < rq_padded(b.count); i++) least[i] = chosen[i] = 0;
  for (int candidate = 0; candidate < RQ_CANDIDATES; candidate++) {
    rq_input_tile(of, candidate, b.count);
    rq_settle_blocks(of, given, by_block, b.count);
    rq_error_factor_tile(of, by_block + RQ_FACTORS, b.count);
    for (int i = 0; i < rq_padded(b.count); i++) errors[i] = 0;
    for (rq_i64 r = 0; r < item.rows; r++) {
      if (rq_fills_lanes(b, item.count)) {
        if (!candidate || item.rows > 1)
          rq_interleave_tile(rq_read_tile(in, rq_find_row(in->t, item, r), item.count), by_column[0], terms, b);
        rq_add_lanes(terms, by_block[0], by_column[0], errors, b);
        continue;
      }
      for (int at = 0; at < item.count; at += width) {
        const rq_item piece = {item.band, item.rows, item.start + at, rq_imin(width, item.count - at)};
        const rq_blocks part = width == item.count ? b : rq_find_blocks(in->t, piece);
        if (!r || width < item.count)
          for (int n = 0; n < RQ_SEARCH_FACTORS; n++) rq_spread(by_block[n] + (part.first - b.first), by_column[n], part, piece.count);
        rq_term_tile(rq_read_tile(in, rq_find_row(in->t, piece, r), piece.count), by_column[0], terms, piece.count);
        rq_add_terms(terms, errors + (part.first - b.first), part, piece.count);
      }
    }
    rq_keep_least(errors, of->t, least, chosen, b.count, !candidate);
  }
  RQ_COPY(of->t, chosen, 4 * (rq_u64)b.count);
}

/* The search as a pass of its own, for blocks that the items of the other passes cut. */
rq_i64 rq_search_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_u32 *globals,
                       rq_measured *measured, const rq_stored_zero *zeros) {
  const rq_given given = {0, zeros};
  rq_reader in;
  rq_facts of;
  const rq_mode mode = rq_enter();
  rq_open(&in, t, x);
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    const rq_row row = rq_find_row(t, item, 0);
    const rq_i64 at = rq_first_block(b, row);
    rq_take_globals(&of, globals, row);
    rq_recall(measured + at, &of, b.count);
    rq_search(&in, item, b, &of, rq_given_from(given, at));
    for (int i = 0; i < b.count; i++) measured[at + i].t = of.t[i];
  }
  rq_leave(mode);
  return 0;
}

#endif
