/* A scale chosen by least error (3.16). One thread adds up all of a block's error, in order. */

#if RQ_CANDIDATES > 1

/* An element's factors, and then its error's. */
#define RQ_SEARCH_FACTORS (RQ_FACTORS + RQ_ERROR_FACTORS)
/* Columns that are taken at a time, where an item is wider than a tile can be. Every transform divides it. */
#define RQ_PIECE 1024

RQ_FN void rq_input_loop(rq_facts *of, const int candidate, int count) {
  for (int i = 0; i < count; i++) {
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
  for (int i = 0; i < count; i++) {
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
    terms[i] = rq_error(rq_load(x[i]), rq_element(rq_load(x[i]), f), f + RQ_FACTORS);
  }
}

#ifdef __AVX2__

/* Eight blocks of a multiple of 4 terms. Each has a lane, and gets its terms by a transposition. */
RQ_FN void rq_add_eight(const rq_u32 *terms, rq_u32 *errors, int size) {
  __m256 sum = (__m256)rq_load8(errors), v[4];
  for (const rq_u32 *end = terms + size; terms < end; terms += 4) {
    for (int j = 0; j < 4; j++) {
      const __m128 low = _mm_loadu_ps((const float *)terms + j * size), high = _mm_loadu_ps((const float *)terms + (j + 4) * size);
      v[j] = _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
    }
    const __m256 a = _mm256_unpacklo_ps(v[0], v[1]), b = _mm256_unpacklo_ps(v[2], v[3]);
    const __m256 c = _mm256_unpackhi_ps(v[0], v[1]), d = _mm256_unpackhi_ps(v[2], v[3]);
    sum = sum + _mm256_shuffle_ps(a, b, 0x44) + _mm256_shuffle_ps(a, b, 0xEE) + _mm256_shuffle_ps(c, d, 0x44) + _mm256_shuffle_ps(c, d, 0xEE);
  }
  _mm256_storeu_si256((__m256i *)errors, (__m256i)sum);
}

#else

RQ_FN void rq_add_eight(const rq_u32 *restrict terms, rq_u32 *restrict errors, int size) {
  for (int j = 0; j < size; j++)
    for (int i = 0; i < 8; i++) errors[i] = rq_add(errors[i], terms[i * size + j]);
}

#endif

RQ_LOOP void rq_add_terms(const rq_u32 *restrict terms, rq_u32 *restrict errors, rq_blocks b, int count) {
  int i = 0, j = 0;
  if (b.size == 1)
    for (; i < count; i++) errors[i] = rq_add(errors[i], terms[i]);
  if (b.size % 4 == 0 && !b.head)
    for (; j + 8 * b.size <= count; i += 8, j += 8 * (int)b.size) rq_add_eight(terms + j, errors + i, (int)b.size);
  for (; i < b.count; i++)
    for (const int end = rq_block_end(b, i, count); j < end; j++) errors[i] = rq_add(errors[i], terms[j]);
}

RQ_LOOP void rq_keep_least(const rq_u32 *restrict errors, const rq_u32 *restrict t, rq_u32 *restrict least,
                           rq_u32 *restrict chosen, int count, int is_first) {
  for (int i = 0; i < count; i++) {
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
  for (int i = 0; i < b.count; i++) least[i] = chosen[i] = 0;
  for (int candidate = 0; candidate < RQ_CANDIDATES; candidate++) {
    rq_input_tile(of, candidate, b.count);
    rq_settle_blocks(of, given, by_block, b.count);
    rq_error_factor_tile(of, by_block + RQ_FACTORS, b.count);
    for (int i = 0; i < b.count; i++) errors[i] = 0;
    for (rq_i64 r = 0; r < item.rows; r++) {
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
