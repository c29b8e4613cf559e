/* Codes to float32. */

RQ_LOOP void rq_decode_tile(const rq_u8 *restrict codes, rq_u32 *restrict values, int count) {
  for (int i = 0; i < count; i++) values[i] = rq_code_value(codes[i]);
}

rq_i64 rq_decode_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *codes, rq_u32 *values) {
  rq_u8 spare[RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_row row = rq_find_row(t, item, 0);
    const rq_u8 *tile = rq_fetch(t, codes + row.offset, item.count, 1, spare);
    rq_decode_tile(tile, values + row.index * rq_columns(t) + item.start, item.count);
  }
  rq_leave(mode);
  return 0;
}
