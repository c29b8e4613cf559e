/* Reductions over blocks. Each maps an element to RQ_KEYS unsigned keys and keeps the largest of each, so the order
 * does not matter. `results` starts as zeros, and holds the keys of one block side by side. */

#define RQ_AMAX 0        /* a (3.2) */
#define RQ_FINITE_AMAX 1 /* A (3.3) */
#define RQ_MIN_MAX 2     /* 5.1 */

#if RQ_REDUCTION == RQ_MIN_MAX

#define RQ_KEYS 2
typedef decltype(rq_input() + 0u) rq_key; /* at least 32 bits, for the atomics */

/* Key 0 is that of statistics.h, moved into the unsigned range. Key 1 is its reverse. */
RQ_FN rq_key rq_key_of(rq_input raw, int key) {
  const rq_input ordered = (rq_input)RQ_SIGNED_KEY(raw) ^ (rq_input)1 << (8 * sizeof(rq_input) - 1);
  return (rq_input)(key ? ~ordered : ordered);
}

#else

#define RQ_KEYS 1
typedef rq_u32 rq_key;

RQ_FN rq_key rq_key_of(rq_input raw, int) {
  return (rq_key)(RQ_REDUCTION == RQ_FINITE_AMAX ? rq_finite_size(rq_load(raw)) : rq_size(rq_load(raw)));
}

#endif

/* Any strides. A thread takes the same chunk of `depth` rows, which lie in the same blocks. So axis 1 of the
 * geometry counts such strips; the tensor's own axis has `rows` rows, `row_stride` bytes apart. */
RQ_KERNEL rq_reduce_strips(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, rq_i64 rows, rq_i64 row_stride, rq_i64 depth, rq_key *results) {
  if (rq_thread() >= t.chunks) return;
  const rq_chunk c = rq_find_chunk(t, rq_thread());
  const int count = (int)rq_smaller<rq_index>(depth, rows - c.row % t.axes[1].extent * depth);
  rq_key by_column[RQ_CHUNK][RQ_KEYS] = {};
#pragma unroll 1
  for (int row = 0; row < count; row++) {
    const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset + row * row_stride, c.count);
#pragma unroll
    for (int i = 0; i < RQ_CHUNK * RQ_KEYS; i++) {
      rq_key &largest = by_column[i / RQ_KEYS][i % RQ_KEYS];
      largest = rq_larger(largest, rq_key_of(rq_get(run, i / RQ_KEYS), i % RQ_KEYS));
    }
  }

  rq_cursor cursor = rq_find_block(t, c);
  rq_key largest[RQ_KEYS] = {};
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) {
    if (i >= c.count) return;
    rq_key *result = results + cursor.block * RQ_KEYS;
    const bool ends = rq_advance(t, cursor) || i + 1 == c.count;
#pragma unroll
    for (int key = 0; key < RQ_KEYS; key++) {
      largest[key] = rq_larger(largest[key], by_column[i][key]);
      if (ends) rq_publish(result + key, largest[key]), largest[key] = 0;
    }
  }
}

/* Raises `largest` by this thread's share of `count` aligned elements. */
RQ_FN void rq_reduce_part(const rq_input *x, int count, rq_key *largest) {
  const int chunks = count / RQ_CHUNK, tail = chunks * RQ_CHUNK + (int)threadIdx.x;
  if (tail < count) {
#pragma unroll
    for (int key = 0; key < RQ_KEYS; key++) largest[key] = rq_key_of(x[tail], key);
  }
#if RQ_REDUCTION != RQ_MIN_MAX
  rq_u32 a = 0;
#pragma unroll 4
  for (int i = (int)threadIdx.x; i < chunks; i += RQ_THREADS) a = rq_raise_amax(a, rq_read<rq_input, RQ_CHUNK>(x + i * RQ_CHUNK));
  a = rq_finish_amax(a);
  if (rq_is_finite(a)) {
    largest[0] = rq_larger(largest[0], a);
    return;
  }
#endif
#pragma unroll 2
  for (int i = (int)threadIdx.x; i < chunks; i += RQ_THREADS) {
    const rq_run<rq_input, RQ_CHUNK> run = rq_read<rq_input, RQ_CHUNK>(x + i * RQ_CHUNK);
#pragma unroll
    for (int j = 0; j < RQ_CHUNK * RQ_KEYS; j++)
      largest[j % RQ_KEYS] = rq_larger(largest[j % RQ_KEYS], rq_key_of(rq_get(run, j / RQ_KEYS), j % RQ_KEYS));
  }
}

#define RQ_PART (16 * RQ_THREADS * RQ_CHUNK)

/* Dense input, in which each block is an aligned span of `span` elements. A thread block takes a part of one. */
RQ_KERNEL rq_reduce_spans(const rq_input *__restrict__ x, rq_i64 span, rq_key *results) {
  __shared__ rq_key by_warp[RQ_KEYS][RQ_THREADS / 32];
  const rq_u32 parts = (rq_u32)((span + RQ_PART - 1) / RQ_PART);
  const rq_index block = blockIdx.x / parts, start = (rq_index)(blockIdx.x % parts) * RQ_PART;
  rq_key largest[RQ_KEYS] = {};
  rq_reduce_part(x + block * span + start, (int)rq_smaller<rq_index>(RQ_PART, span - start), largest);
#pragma unroll
  for (int key = 0; key < RQ_KEYS; key++) {
    const rq_key all = rq_team_max(largest[key], RQ_THREADS, by_warp[key]);
    if (threadIdx.x == 0) rq_publish(results + block * RQ_KEYS + key, all);
  }
}
