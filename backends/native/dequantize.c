/* Packed codes and scales to values. The geometry is that of the output. */

RQ_LOOP void rq_factor_tile(const rq_stored_scale *restrict scales, const rq_stored_zero *restrict zeros, const rq_u32 *globals,
                            rq_i64 has_amax, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  const rq_u32 g = globals[0], A = has_amax ? globals[1] : rq_implied_amax(g);
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_DECODE_FACTORS];
    rq_value_factors(scales[i], RQ_HAS_ZERO ? zeros[i] : 0, g, A, f);
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) factors[k][i] = f[k];
  }
}

/* 4.1. `codes` has room for a multiple of 8. */
RQ_LOOP void rq_unpack(const rq_u8 *restrict data, rq_u8 *restrict codes, int count) {
  const int bytes = (int)rq_packed_bytes(count);
  if (RQ_BITS == 4) {
    for (int i = 0; i < bytes; i++) codes[2 * i] = data[i] & 15, codes[2 * i + 1] = data[i] >> 4;
    return;
  }
  for (int i = 0, at = 0; at < bytes; i += 8, at += RQ_BITS) {
    rq_u64 word = 0;
    for (int j = 0; j < RQ_BITS; j++)
      if (at + j < bytes) word |= (rq_u64)data[at + j] << (8 * j);
    for (int j = 0; j < 8; j++) codes[i + j] = (rq_u8)(word >> (j * RQ_BITS)) & ((1 << RQ_BITS) - 1);
  }
}

RQ_LOOP void rq_value_tile(const rq_u8 *restrict codes, rq_u32 (*restrict factors)[RQ_BUFFER],
                           rq_output *restrict values, int count) {
  for (int i = 0; i < count; i++) {
    rq_u32 f[RQ_DECODE_FACTORS];
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) f[k] = factors[k][i];
    values[i] = rq_store(rq_value(codes[i], f));
  }
}

/* globals is {g, A}, once or for each row. */
rq_i64 rq_dequantize_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const rq_u8 *data, const rq_stored_scale *scales,
                           const rq_stored_zero *zeros, const rq_u32 *globals, rq_i64 has_amax, rq_output *values) {
  rq_u32 by_block[RQ_DECODE_FACTORS][RQ_BUFFER] RQ_ALIGNED, by_column[RQ_DECODE_FACTORS][RQ_BUFFER] RQ_ALIGNED;
  rq_u8 codes[RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    const rq_row top = rq_find_row(t, item, 0);
    const rq_i64 at = rq_first_block(b, top);
    rq_factor_tile(scales + at, RQ_HAS_ZERO ? zeros + at : 0, globals + 2 * RQ_ROW_GLOBAL * top.index, has_amax, by_block, b.count);
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) rq_spread(by_block[k], by_column[k], b, item.count);
    for (rq_i64 r = 0; r < item.rows; r++) {
      const rq_row row = r ? rq_find_row(t, item, r) : top;
      const rq_u8 *from = data + rq_packed_offset(t, item, row);
      if (RQ_BITS != 8) rq_unpack(from, codes, item.count);
      rq_value_tile(RQ_BITS == 8 ? from : codes, by_column, values + row.index * rq_columns(t) + item.start, item.count);
    }
  }
  rq_leave(mode);
  return 0;
}
