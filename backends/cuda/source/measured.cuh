/* A block's statistics, from the keys that reduce.cu has found: its amax, or with RQ_EXTREMES its two extremes.
 *
 * m is the extreme of the larger size. Only where their sizes are equal does it take the order of the elements. */

#if RQ_EXTREMES

typedef decltype(rq_input() + 0u) rq_key;

RQ_FN rq_u32 rq_value_of_key(rq_input key) {
  const rq_input top = (rq_input)1 << (8 * sizeof(rq_input) - 1);
  return rq_load((rq_input)(key & top ? key ^ top : ~key));
}

RQ_FN void rq_read_extremes(rq_known &k, const rq_key *keys, rq_index block) {
  k.hi = rq_value_of_key((rq_input)keys[2 * block]), k.lo = rq_value_of_key((rq_input)~keys[2 * block + 1]);
  k.a = rq_max(k.lo, k.hi);
}

RQ_FN bool rq_extremes_tie(const rq_known &k) { return k.a && (k.lo ^ k.hi) == RQ_SIGN; }

#else

typedef rq_u32 rq_key;

#endif

#define RQ_MEASURED const rq_key *__restrict__ keys, const rq_u64 *__restrict__ firsts

RQ_FN void rq_read_statistics(rq_known &k, RQ_MEASURED, rq_index block) {
#if RQ_EXTREMES
  rq_read_extremes(k, keys, block);
  if (RQ_USES_M && rq_extremes_tie(k)) k.m = k.a | (rq_u32)firsts[block] << 31;
  else k.m = k.a && rq_abs(k.lo) == k.a ? k.lo : k.a;
#else
  k.a = keys[block];
#endif
}

#if RQ_USES_M

/* Where a block's extremes tie, its entry of `firsts` gets the sign of the first of them in its lowest bit. The
 * entries start as zeros. A chunk in any other block is not read. */
RQ_KERNEL rq_find_firsts(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, const rq_key *__restrict__ keys, rq_u64 *firsts) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  rq_cursor cursor = rq_find_block(t, c);
  rq_known k = rq_begin(0, 0);
  rq_read_extremes(k, keys, cursor.block);
  if (cursor.left >= c.count && !rq_extremes_tie(k)) return;
  const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, c.count);
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) {
    const rq_u32 value = rq_widen(run, i);
    const rq_u64 position = (rq_u64)(rq_dense_offset(t, c) + i);
    if (rq_extremes_tie(k) && (value & RQ_MAGNITUDE) == k.a) rq_publish(firsts + cursor.block, ~position << 1 | value >> 31);
    if (i + 1 == c.count) return;
    if (rq_advance(t, cursor)) rq_read_extremes(k, keys, cursor.block);
  }
}

#endif
