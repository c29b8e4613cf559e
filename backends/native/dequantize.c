/* Packed codes and scales to values. The geometry is that of the output. */

RQ_LOOP void rq_factor_tile(const rq_stored_scale *restrict scales, const rq_stored_zero *restrict zeros, const rq_u32 *globals,
                            rq_i64 has_amax, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  const rq_u32 g = globals[0], A = has_amax ? globals[1] : rq_implied_amax(g);
  rq_stored_scale spare_scales[RQ_BUFFER];
  rq_stored_zero spare_zeros[RQ_BUFFER];
  const rq_stored_scale *scale = rq_pad_tile(scales, count, RQ_BYTE_GROUP, sizeof *scales, spare_scales);
  const rq_stored_zero *zero = RQ_HAS_ZERO ? rq_pad_tile(zeros, count, RQ_BYTE_GROUP, sizeof *zeros, spare_zeros) : 0;
  for (int i = 0; i < rq_padded_bytes(count); i++) {
    rq_u32 f[RQ_DECODE_FACTORS];
    rq_value_factors(scale[i], RQ_HAS_ZERO ? zero[i] : 0, g, A, f);
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) factors[k][i] = f[k];
  }
}

/* 4.1, for a run. */
RQ_FN void rq_unpack_run(const rq_u8 *restrict data, rq_u32 *restrict codes) {
  if (RQ_BITS == 8) {
    for (int i = 0; i < RQ_RUN; i++) codes[i] = data[i];
  } else if (RQ_BITS == 4) {
    rq_u8 bytes[RQ_RUN] RQ_ALIGNED;
    for (int i = 0; i < RQ_RUN / 2; i++) bytes[2 * i] = data[i] & 15, bytes[2 * i + 1] = data[i] >> 4;
    for (int i = 0; i < RQ_RUN; i++) codes[i] = bytes[i];
  } else {
    RQ_ROLLED for (int i = 0; i < RQ_RUN; i += 8, data += RQ_BITS) {
      rq_u64 word = 0;
      for (int j = 0; j < RQ_BITS; j++) word |= (rq_u64)data[j] << (8 * j);
      for (int j = 0; j < 8; j++) codes[i + j] = (rq_u32)(word >> (j * RQ_BITS)) & ((1 << RQ_BITS) - 1);
    }
  }
}

/* `factors` are from rq_spread_to_runs. */
RQ_LOOP void rq_value_tile(const rq_u8 *restrict data, const rq_u32 *restrict factors, int in_groups, rq_output *restrict values,
                           int count) {
  rq_u8 spare[RQ_BUFFER] RQ_ALIGNED;
  rq_u32 v[RQ_RUN] RQ_ALIGNED;
  rq_output last[RQ_RUN] RQ_ALIGNED; /* a run that the tile does not fill */
  const rq_u8 *codes = rq_pad_tile(data, (int)rq_packed_bytes(count), RQ_RUN / 8 * RQ_BITS, 1, spare);
  for (int at = 0; at < count; at += RQ_RUN) {
    rq_output *to = at + RQ_RUN <= count ? values + at : last;
    rq_prefetch_results(to, RQ_RUN * sizeof *to);
    rq_unpack_run(codes + at / 8 * RQ_BITS, v);
    for (int i = 0; i < RQ_RUN; i++) v[i] = rq_element_value(v[i]);
    if (in_groups) RQ_EACH_ELEMENT(factors + at / RQ_GROUP, RQ_DECODE_FACTORS, 1, v[i] = rq_value_of(v[i], f))
    else RQ_EACH_ELEMENT(factors + at, RQ_DECODE_FACTORS, 0, v[i] = rq_value_of(v[i], f))
    for (int i = 0; i < RQ_RUN; i++) to[i] = rq_store(v[i]);
  }
  RQ_COPY(values + (count & -RQ_RUN), last, (unsigned)count % RQ_RUN * sizeof *values);
}

/* globals is {g, A}, once or for each row. */
rq_i64 rq_dequantize_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const rq_u8 *data, const rq_stored_scale *scales,
                           const rq_stored_zero *zeros, const rq_u32 *globals, rq_i64 has_amax, rq_output *values) {
  rq_u32 by_block[RQ_DECODE_FACTORS][RQ_BUFFER] RQ_ALIGNED, spread[RQ_DECODE_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    const rq_row top = rq_find_row(t, item, 0);
    const rq_i64 at = rq_first_block(b, top);
    rq_factor_tile(scales + at, RQ_HAS_ZERO ? zeros + at : 0, globals + 2 * RQ_ROW_GLOBAL * top.index, has_amax, by_block, b.count);
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) rq_spread_to_runs(by_block[k], spread[k], b, item.count);
    for (rq_i64 r = 0; r < item.rows; r++) {
      const rq_row row = r ? rq_find_row(t, item, r) : top;
      rq_value_tile(data + rq_packed_offset(t, item, row), spread[0], rq_is_in_groups(b),
                    values + row.index * rq_columns(t) + item.start, item.count);
    }
  }
  rq_leave(mode);
  return 0;
}
