/* The search of 3.16, for any strides and block shape. Errors are added in order, so one thread takes one candidate
 * through a whole block. The candidates of a block are a team, whose members read the same elements together. */

#if RQ_CANDIDATES > 1

/* The part of one axis that a block covers. */
struct rq_span {
  rq_index start, size;
};

RQ_FN rq_span rq_find_span(const rq_axis &axis, rq_index block) {
  const rq_index start = block / axis.scale_stride % ((axis.extent + axis.block - 1) / axis.block) * axis.block;
  return {start, rq_smaller<rq_index>(axis.block, axis.extent - start)};
}

/* Finds where a block's plane of the two innermost axes lies in the input. It fails past the last plane. */
RQ_FN bool rq_find_plane(const rq_geometry &t, rq_index block, rq_index plane, rq_index &offset) {
  offset = 0;
#pragma unroll 1
  for (int i = 2; i < t.rank; i++) {
    const rq_span span = rq_find_span(t.axes[i], block);
    offset += (span.start + plane % span.size) * t.axes[i].stride;
    plane /= span.size;
  }
  return plane == 0;
}

/* The geometry has two axes at least. */
RQ_FN rq_u32 rq_block_error(const char *x, const rq_geometry &t, rq_index block, const rq_known &k) {
  const rq_block_constants c = rq_constants_of(k);
  rq_u32 error = 0, e[RQ_ERROR_FACTORS];
  rq_error_factors(&k, e);
  const rq_span columns = rq_find_span(t.axes[0], block), rows = rq_find_span(t.axes[1], block);
  const int width = (int)columns.size, in_chunks = columns.start % RQ_CHUNK ? 0 : width - width % RQ_CHUNK;
  const rq_index stride = t.axes[0].stride;
  rq_index offset;
#pragma unroll 1
  for (int plane = 0; rq_find_plane(t, block, plane, offset); plane++) {
    const char *row = x + offset + rows.start * t.axes[1].stride + columns.start * stride;
#pragma unroll 1
    for (int down = 0; down < (int)rows.size; down++, row += t.axes[1].stride) {
#pragma unroll 1
      for (int first = 0; first < in_chunks; first += RQ_CHUNK) {
        const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, row + first * stride, RQ_CHUNK);
#pragma unroll
        for (int i = 0; i < RQ_CHUNK; i++)
          error = rq_add(error, rq_error_of(rq_widen(run, i), rq_element_rounded(rq_widen(run, i), c.f), e));
      }
#pragma unroll 1
      for (int i = in_chunks; i < width; i++) {
        const rq_u32 value = rq_load(rq_fetch_one<rq_input>(t, row + i * stride));
        error = rq_add(error, rq_error_of(value, rq_element_rounded(value, c.f), e));
      }
    }
  }
  return error;
}

/* The winner has the largest key. A NaN is below every number, but as the first candidate's it is never beaten. */
RQ_FN rq_u64 rq_standing(rq_u32 error, int candidate) {
  if (rq_is_nan(error)) return candidate ? 0 : ~0ull;
  return ~((rq_u64)(rq_order(error) ^ RQ_SIGN) << 32 | (rq_u32)candidate);
}

/* `given_zeros` are the caller's, or null. A team has 2^team_bits threads. */
RQ_KERNEL rq_search_blocks(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, RQ_MEASURED, const rq_stored_zero *__restrict__ given_zeros,
    rq_i64 blocks, rq_i32 team_bits, RQ_GLOBALS, rq_u8 *__restrict__ choices) {
  __shared__ rq_u64 by_warp[RQ_THREADS / 32];
  const rq_index block = rq_thread() >> team_bits;
  const int candidate = (int)threadIdx.x & ((1 << team_bits) - 1);
  rq_u64 standing = 0;
  if (block < blocks && candidate < RQ_CANDIDATES) {
    rq_known k = RQ_READ_GLOBALS(block);
    rq_read_statistics(k, keys, firsts, block);
    rq_find_scale(&k, candidate);
    rq_settle_zero(k, given_zeros, block);
    standing = rq_standing(rq_block_error(x, t, block, k), candidate);
  }
  standing = rq_team_max(standing, 1 << team_bits, by_warp);
  if (block < blocks && candidate == 0) choices[block] = (rq_u8)~standing;
}

#endif
