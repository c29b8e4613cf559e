/* Numbers to codes. Returns whether it met a NaN that the cast refuses. */

RQ_FN rq_i32 rq_encode_run(const rq_input *restrict x, rq_u32 *restrict codes, const int count) {
  rq_i32 largest = 0;
  for (int i = 0; i < count; i++) {
    const rq_u32 value = rq_load(x[i]);
    codes[i] = rq_code(value);
    if (RQ_REFUSES_NAN) largest = rq_imax(largest, rq_size(value));
  }
  return largest;
}

RQ_LOOP int rq_encode_tile(const rq_input *x, rq_u8 *bytes, int count) {
  rq_u32 codes[RQ_RUN] RQ_ALIGNED;
  rq_i32 largest = 0;
  int i = 0;
  for (; i + RQ_RUN <= count; i += RQ_RUN) {
    rq_prefetch(x + i, 4096, RQ_RUN * sizeof(rq_input));
    largest = rq_imax(largest, rq_encode_run(x + i, codes, RQ_RUN));
    rq_pack_run(codes, bytes + i, 8);
  }
  largest = rq_imax(largest, rq_encode_run(x + i, codes, count - i));
  rq_pack(codes, bytes + i, count - i, 8);
  return rq_is_nan((rq_u32)largest);
}

rq_i64 rq_encode_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_u8 *codes) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  int refused = 0;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_row row = rq_find_row(t, item, 0);
    const rq_input *tile = rq_fetch(t, x + row.offset, item.count, sizeof(rq_input), spare);
    refused |= rq_encode_tile(tile, codes + row.index * rq_columns(t) + item.start, item.count);
  }
  rq_leave(mode);
  return refused;
}
