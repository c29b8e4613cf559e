/* Block quantization for any strides and block shape, after reduce.cu has measured each block.
 *
 * Unless the recipe is RQ_SIMPLE, its codes need more of a block than the stored scale. The first kernel then leaves
 * each block's factors in `factors` for the second. */

RQ_KERNEL rq_global_scale(const rq_u32 *__restrict__ A, rq_i64 count, rq_u32 *__restrict__ g) {
  if (rq_thread() < count) g[rq_thread()] = rq_global(A[rq_thread()]);
}

/* `given_scales` and `given_zeros` are the caller's, or null. Without them, a search has left its `choices`. */
RQ_KERNEL rq_scale_blocks(
    RQ_MEASURED, const rq_u8 *__restrict__ choices, const rq_stored_scale *__restrict__ given_scales,
    const rq_stored_zero *__restrict__ given_zeros, rq_i64 blocks, RQ_GLOBALS, RQ_STORED, rq_u32 *__restrict__ factors) {
  const rq_index block = rq_thread();
  if (block >= blocks) return;
  rq_known k = RQ_READ_GLOBALS(block);
  rq_read_statistics(k, keys, firsts, block);
  if (given_scales) rq_give_scale(&k, given_scales[block]);
  else rq_find_scale(&k, RQ_CANDIDATES > 1 ? choices[block] : 0);
  rq_settle_zero(k, given_zeros, block);
  rq_store_block(k, block, scales, zeros);
  if (!RQ_SIMPLE) rq_block_factors(&k, factors + block * RQ_FACTORS);
}

RQ_FN rq_block_constants rq_read_constants(rq_known k, const rq_stored_scale *scales, const rq_u32 *factors, rq_index block) {
#if RQ_SIMPLE
  rq_give_scale(&k, scales[block]);
  return rq_constants_of(k);
#else
  rq_block_constants c;
#pragma unroll
  for (int i = 0; i < RQ_FACTORS; i++) c.f[i] = factors[block * RQ_FACTORS + i];
  return c;
#endif
}

/* The code of element i of the chunk c, whose value is x. */
#define RQ_CODE(x, i, f) rq_element_code(RQ_NEIGHBOUR(rq_element_input(x, f), rq_dense_offset(t, c) + i), f)

RQ_KERNEL rq_code_chunks(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, const rq_stored_scale *__restrict__ scales,
    const rq_u32 *__restrict__ factors, RQ_GLOBALS, rq_u8 *__restrict__ data RQ_NOISE) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  rq_cursor cursor = rq_find_block(t, c);
  rq_known k = RQ_READ_GLOBALS(cursor.block);
  rq_u8 *to = data + rq_packed_offset(t, c, RQ_BITS);

  if (c.whole && cursor.left >= RQ_CHUNK) {
    const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, RQ_CHUNK);
    const rq_block_constants own = rq_read_constants(k, scales, factors, cursor.block);
#if RQ_STOCHASTIC
    rq_run<rq_u8, RQ_BITS> packed = {};
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) rq_set_field(packed, i, RQ_BITS, RQ_CODE(rq_widen(run, i), i, own.f));
    return rq_write(to, packed);
#else
    if (rq_is_ordinary(rq_amax(run), own.f)) return rq_write(to, rq_code_run(run, own.f));
#endif
  }
  rq_u64 word = 0;
#pragma unroll 1
  for (int i = 0; i < c.count; i++, rq_advance(t, cursor)) {
    if (RQ_ROW_GLOBAL) k = RQ_READ_GLOBALS(cursor.block);
    const rq_block_constants own = rq_read_constants(k, scales, factors, cursor.block);
    word |= (rq_u64)RQ_CODE(rq_load(rq_fetch_one<rq_input>(t, x + c.offset + i * t.axes[0].stride)), i, own.f) << (i * RQ_BITS);
  }
  rq_store_codes(to, word, c.count);
}
