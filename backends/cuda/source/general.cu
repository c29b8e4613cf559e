/* Block quantization for any strides and block shape, after reduce.cu has measured each block's amax. */

/* `given` are the caller's scales, or null. */
RQ_KERNEL rq_scale_blocks(
    const rq_u32 *__restrict__ measured, const rq_stored_scale *__restrict__ given, rq_i64 blocks, RQ_GLOBALS,
    rq_stored_scale *__restrict__ scales) {
  const rq_index block = rq_thread();
  if (block >= blocks) return;
  const rq_globals known = RQ_READ_GLOBALS;
  const rq_u32 a = measured[block];
  scales[block] = (rq_stored_scale)(given ? rq_mark(given[block], a) : rq_scale(a, known.g, known.A));
}

RQ_KERNEL rq_code_chunks(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, const rq_stored_scale *__restrict__ scales, RQ_GLOBALS,
    rq_u8 *__restrict__ data) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const rq_globals known = RQ_READ_GLOBALS;
  rq_cursor cursor = rq_find_block(t, c);
  rq_u8 *to = data + rq_packed_offset(t, c, RQ_BITS);
  rq_u32 f[RQ_FACTORS];

  if (c.whole && cursor.left >= RQ_CHUNK) {
    const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, RQ_CHUNK);
    rq_factors(scales[cursor.block], known.g, known.A, f);
    if (rq_is_ordinary(rq_amax(run), f)) return rq_write(to, rq_code_run(run, f));
  }
  rq_u64 word = 0;
#pragma unroll 1
  for (int i = 0; i < c.count; i++, rq_advance(t, cursor)) {
    rq_factors(scales[cursor.block], known.g, known.A, f);
    word |= (rq_u64)rq_element(rq_load(rq_fetch_one<rq_input>(t, x + c.offset + i * t.axes[0].stride)), f) << (i * RQ_BITS);
  }
  rq_store_codes(to, word, c.count);
}
