/* Block quantization. Each stage is a flat loop over one tile, which the compiler vectorises and the cache holds:
 * the statistics (measure.h), any search (search.h), the scales and their factors (scales.h), and the elements (elements.h). */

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
                             rq_i64 at, int count) {
  rq_stored_scale narrow_scales[RQ_BUFFER] RQ_ALIGNED;
  rq_stored_zero narrow_zeros[RQ_BUFFER] RQ_ALIGNED;
  for (int i = 0; i < rq_padded_bytes(count); i++) {
    narrow_scales[i] = (rq_stored_scale)of->scale[i];
    if (RQ_HAS_ZERO) narrow_zeros[i] = (rq_stored_zero)of->zero[i];
  }
  RQ_COPY(scales + at, narrow_scales, sizeof *scales * (unsigned)count);
  if (RQ_HAS_ZERO) RQ_COPY(zeros + at, narrow_zeros, sizeof *zeros * (unsigned)count);
}

/* The same where other items store these blocks too. Only a change is written, so that threads can share the line. */
#define rq_share(shared, value) \
  if (__atomic_load_n(shared, __ATOMIC_RELAXED) != (value)) __atomic_store_n(shared, value, __ATOMIC_RELAXED)

RQ_FN void rq_share_blocks(const rq_facts *of, rq_stored_scale *scales, rq_stored_zero *zeros, rq_i64 at, int count) {
  for (int i = 0; i < count; i++) {
    rq_share(scales + at + i, (rq_stored_scale)of->scale[i]);
    if (RQ_HAS_ZERO) rq_share(zeros + at + i, (rq_stored_zero)of->zero[i]);
  }
}

/* `out` gets the packed codes, or under RQ_FAKE the values, and `scales` and `zeros` are then left alone.
 *
 * Items that `cut` blocks need a record of each in `measured`, or else the caller's scales. In that case an item sees only
 * its own part of a block, and the result is 1 if a part is not finite: the block's other parts are then wrong.
 * `measured` and the caller's scales and zero points may be null. */
rq_i64 rq_quantize_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_u32 *globals, rq_i64 cut,
                         const rq_measured *measured, const rq_stored_scale *given_scales, const rq_stored_zero *given_zeros,
                         rq_stored_scale *scales, rq_stored_zero *zeros, rq_u8 *out,
                         const char *noise, rq_i64 noise_size, rq_i64 noise_width) {
  const rq_given all = {given_scales, given_zeros};
  rq_u32 by_block[RQ_ALL_FACTORS][RQ_BUFFER] RQ_ALIGNED, spread[RQ_ALL_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  rq_u32 random[RQ_STOCHASTIC ? RQ_BUFFER : 1] RQ_ALIGNED;
  rq_reader in;
  rq_facts of;
  int not_finite = 0;
  const rq_mode mode = rq_enter();
  rq_item following = rq_find_item(t, first);
  rq_open(&in, t, x);
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = following;
    const rq_blocks b = rq_find_blocks(t, item);
    rq_row row = rq_find_row(t, item, 0);
    const rq_i64 at = rq_first_block(b, row);
    const rq_given given = rq_given_from(all, at);

    rq_take_globals(&of, globals, row);
    if (measured) rq_recall(measured + at, &of, b.count);
    else rq_measure_item(&in, item, b, &of);
    if (cut && !measured)
      for (int i = 0; i < b.count; i++) not_finite |= !rq_is_finite(rq_statistics(&of, i).a);
#if RQ_CANDIDATES > 1
    if (measured) for (int i = 0; i < b.count; i++) of.t[i] = measured[at + i].t;
    else if (!given.scales) rq_search(&in, item, b, &of, given);
#endif
    rq_settle_blocks(&of, given, by_block, b.count);
    if (RQ_FAKE) rq_value_factor_tile(&of, by_block + RQ_FACTORS, b.count);
    else if (cut) rq_share_blocks(&of, scales, zeros, at, b.count);
    else rq_store_blocks(&of, scales, zeros, at, b.count);
    for (int k = 0; k < RQ_ALL_FACTORS; k++) rq_spread_to_runs(by_block[k], spread[k], b, item.count);

    if (number + 1 < end) following = rq_find_item(t, number + 1);
    for (rq_i64 r = 0; r < item.rows; r++) {
      if (r) row = rq_find_row(t, item, r);
      const rq_i64 element = row.index * rq_columns(t) + item.start;
      const rq_tile tile = {rq_read_tile(&in, row, item.count), spread[0], rq_is_in_groups(b), random,
                            x + rq_find_row(t, following, r).offset};
      if (RQ_STOCHASTIC) rq_read_noise(noise + element * noise_size, noise_size, noise_width, random, item.count);
      rq_finish_tile(&tile, out + (RQ_FAKE ? rq_result_bytes(element) : rq_packed_offset(t, item, row)), item.count);
    }
  }
  rq_leave(mode);
  return not_finite;
}
