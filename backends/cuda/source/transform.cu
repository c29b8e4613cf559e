/* The Hadamard transform (3.18), from any strides to a dense array that holds x' exactly.
 *
 * A thread takes one chunk. A longer run is the chunks of neighbouring threads, which are at most a warp. Sums are
 * float64 where that is exact, and otherwise the integers of transform.h. */

#define RQ_LANES ((RQ_TRANSFORM + RQ_CHUNK - 1) / RQ_CHUNK)

/* `from` is a chunk, whose first element has the place `first` in its run. */
RQ_RARE void rq_transform_plainly(const rq_geometry &t, const char *from, int first, int count, rq_output *to) {
  rq_u32 x[RQ_TRANSFORM];
#pragma unroll 1
  for (int j = 0; j < count; j++) {
    const int place = (first + j) % RQ_TRANSFORM;
    if (j == 0 || place == 0) {
#pragma unroll 1
      for (int i = 0; i < RQ_TRANSFORM; i++) x[i] = rq_load(rq_fetch_one<rq_input>(t, from + (j - place + i) * t.axes[0].stride));
    }
    to[j] = rq_store(rq_transform_at(x, place));
  }
}

RQ_FN double rq_from_lane(double value, int distance) {
  return __longlong_as_double(__shfl_xor_sync(RQ_ALL_LANES, __double_as_longlong(value), distance));
}

/* Threads past the end have chunks of zeros, so that whole warps take part in each shuffle. */
RQ_KERNEL rq_transform_chunks(const char *__restrict__ x, const __grid_constant__ rq_geometry t, rq_output *__restrict__ out) {
  const bool inside = rq_thread() < t.chunks;
  const rq_chunk c = rq_find_chunk(t, inside ? rq_thread() : 0);
  const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, inside ? c.count : 0);
  const int lane = (int)threadIdx.x % RQ_LANES, first = lane * RQ_CHUNK;

  double sums[RQ_CHUNK];
  rq_u32 largest = 0, least_negated = 0; /* 0 - size, so that zeros do not count */
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) {
    const rq_u32 value = rq_widen(run, i), size = value & RQ_MAGNITUDE;
    largest = rq_larger(largest, size), least_negated = rq_larger(least_negated, 0 - size);
    sums[i] = rq_transform_widen(value ^ rq_transform_sign((first + i) % RQ_TRANSFORM));
  }
  largest = rq_warp_max(largest, RQ_LANES), least_negated = rq_warp_max(least_negated, RQ_LANES);

#pragma unroll
  for (int gap = 1; gap < rq_imin(RQ_TRANSFORM, RQ_CHUNK); gap *= 2) {
#pragma unroll
    for (int pair = 0; pair < RQ_CHUNK / 2; pair++) {
      const int i = pair + (pair & -gap);
      const double u = sums[i], v = sums[i + gap];
      sums[i] = u + v, sums[i + gap] = u - v;
    }
  }
#pragma unroll
  for (int distance = 1; distance < RQ_LANES; distance *= 2) {
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) {
      const double other = rq_from_lane(sums[i], distance);
      sums[i] = lane & distance ? other - sums[i] : other + sums[i];
    }
  }

  if (!inside) return;
  if (!rq_transform_fits((rq_i32)largest, (rq_i32)(0 - least_negated)))
    return rq_transform_plainly(t, x + c.offset, first, c.count, out + rq_dense_offset(t, c));
  rq_run<rq_output, RQ_CHUNK> results = {};
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++) rq_set(results, i, rq_store(rq_transform_finish(rq_transform_narrow(sums[i]))));
  rq_deliver(t, c, results, out);
}
