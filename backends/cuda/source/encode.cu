/* Numbers to codes. `refused` becomes 1 on a NaN that the cast refuses, and may be null if it refuses none. */

RQ_KERNEL rq_encode_chunks(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, rq_u8 *__restrict__ codes, rq_u32 *refused RQ_NOISE) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, c.count);
  rq_run<rq_u8, RQ_CHUNK> out = {};

  const bool has_nan = rq_is_nan(rq_amax(run));
  if (RQ_REFUSES_NAN && has_nan) atomicMax(refused, 1u);
  if (RQ_STOCHASTIC || has_nan) { /* no fast path keeps a NaN's sign */
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) {
      if (i >= c.count) break;
      /* A float64 finds its neighbour in its own precision. */
      const rq_u32 y = sizeof(rq_input) == 8 ? rq_load((rq_input)RQ_NEIGHBOUR((rq_u64)rq_get(run, i), rq_dense_offset(t, c) + i))
                                             : RQ_NEIGHBOUR(rq_load(rq_get(run, i)), rq_dense_offset(t, c) + i);
      rq_set_field(out, i, 8, rq_code(y));
    }
  } else if constexpr (RQ_ENCODER == RQ_E4M3 || RQ_ENCODER == RQ_E5M2) {
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i += 2)
      rq_set_field(out, i / 2, 16, rq_fp8_pair<RQ_ENCODER>(rq_widen(run, i), rq_widen(run, i + 1)));
  } else {
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) {
      const rq_u32 y = rq_widen(run, i);
      rq_set_field(out, i, 8, RQ_ENCODER != RQ_E2M1 ? rq_code(y) : RQ_FP4_PAIRS ? rq_fp4_pair(y, 0) : rq_fp4_code(y));
    }
  }
  rq_deliver(t, c, out, codes);
}
