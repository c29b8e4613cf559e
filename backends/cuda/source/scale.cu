/* Scale, round, clamp (5.3). A block of the geometry is a channel, and `factors` has its multiplier and divisor. */

typedef decltype(rq_input() + 0u) rq_working; /* the bits of a float32, or of a float64 for float64 input */

RQ_KERNEL rq_scale_chunks(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, const rq_working *__restrict__ factors, rq_u32 low, rq_u32 high,
    rq_output *__restrict__ y) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, c.count);
  rq_run<rq_output, RQ_CHUNK> out = {};
  rq_cursor cursor = rq_find_block(t, c);
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) {
    const rq_working multiplier = factors[2 * cursor.block], divisor = factors[2 * cursor.block + 1];
#if RQ_FLOAT64
    rq_set(out, i, rq_scale_round_clamp64(rq_get(run, i), multiplier, divisor, low, high, RQ_ROUNDING));
#else
    rq_set(out, i, rq_store(rq_scale_round_clamp(rq_widen(run, i), multiplier, divisor, low, high, RQ_ROUNDING, RQ_HALF_DIVISION)));
#endif
    if (i + 1 < c.count) rq_advance(t, cursor);
  }
  rq_deliver(t, c, out, y);
}
