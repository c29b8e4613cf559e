/* Packed codes, scales and any zero points to values. The geometry is that of the output. */

RQ_KERNEL rq_dequantize(
    const rq_u8 *__restrict__ data, const __grid_constant__ rq_geometry t, const rq_stored_scale *__restrict__ scales,
    const rq_stored_zero *__restrict__ zeros, RQ_GLOBALS, rq_output *__restrict__ values) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const rq_u8 *from = data + rq_packed_offset(t, c, RQ_BITS);
  rq_output *to = values + rq_dense_offset(t, c);
  rq_cursor cursor = rq_find_block(t, c);
  rq_known k = RQ_READ_GLOBALS(cursor.block);
  rq_u32 f[RQ_DECODE_FACTORS];

  if (c.whole && cursor.left >= RQ_CHUNK) {
    const rq_run<rq_u8, RQ_BITS> packed = rq_read<rq_u8, RQ_BITS>(from);
    rq_run<rq_output, RQ_CHUNK> run = {};
    rq_value_factors(scales[cursor.block], RQ_HAS_ZERO ? zeros[cursor.block] : 0, k.g, k.A, f);
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) rq_set(run, i, rq_store(rq_value(rq_field(packed, i, RQ_BITS), f)));
    return rq_write(to, run);
  }
  rq_u64 word = 0;
#pragma unroll 1
  for (int i = 0; 8 * i < c.count * RQ_BITS; i++) word |= (rq_u64)from[i] << (8 * i);
#pragma unroll 1
  for (int i = 0; i < c.count; i++, rq_advance(t, cursor)) {
    if (RQ_ROW_GLOBAL) k = RQ_READ_GLOBALS(cursor.block);
    rq_value_factors(scales[cursor.block], RQ_HAS_ZERO ? zeros[cursor.block] : 0, k.g, k.A, f);
    to[i] = rq_store(rq_value((rq_u32)(word >> (i * RQ_BITS)) & ((1u << RQ_BITS) - 1), f));
  }
}
