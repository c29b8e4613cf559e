/* Codes to float32. */

RQ_KERNEL rq_decode_chunks(
    const char *__restrict__ codes, const __grid_constant__ rq_geometry t, rq_u32 *__restrict__ values) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const rq_run<rq_u8, RQ_CHUNK> run = rq_fetch<rq_u8>(t, codes + c.offset, c.count);
  rq_run<rq_u32, RQ_CHUNK> out;
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) out.words[i] = rq_code_value(rq_get(run, i));
  rq_deliver(t, c, out, values);
}
