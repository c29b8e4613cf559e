/* Dequantization where every run of RQ_RUN elements lies in one block. One thread takes one run.
 *
 * The tensor has `columns` runs in a row, and a block is `height` x `width` runs. Only their reciprocals are passed. */

RQ_KERNEL rq_dequantize_runs(
    const rq_u8 *__restrict__ data, rq_u32 runs, rq_u32 columns, rq_u32 blocks_across, rq_u64 per_columns, rq_u64 per_height,
    rq_u64 per_width, const rq_stored_scale *__restrict__ scales, const rq_stored_zero *__restrict__ zeros, RQ_GLOBALS,
    rq_output *__restrict__ values) {
  const rq_u32 number = (rq_u32)rq_thread();
  if (number >= runs) return;
  const rq_u32 row = rq_divide(number, per_columns), column = number - row * columns;
  const rq_u32 block = rq_divide(row, per_height) * blocks_across + rq_divide(column, per_width);
  const rq_packed<RQ_RUN> codes = rq_read<rq_u8, rq_packed<RQ_RUN>::BYTES>(data + (rq_index)number * rq_packed<RQ_RUN>::BYTES);
  rq_known k = RQ_READ_GLOBALS(block);
  k.scale = scales[block], k.zero = RQ_HAS_ZERO ? zeros[block] : 0;
  rq_write_values<RQ_RUN>(codes, k, values + (rq_index)number * RQ_RUN);
}
