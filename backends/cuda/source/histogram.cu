/* Counting |x + shift| in bins (5.2). A thread block takes `rounds` chunks a thread. It counts in shared memory where the
 * bins fit, and adds its counts to `counts` at the end. */

#define RQ_SHARED_BINS 8192

RQ_KERNEL rq_histogram(
    const char *__restrict__ x, const __grid_constant__ rq_geometry t, rq_i32 rounds, rq_u32 shift, rq_u32 factor, rq_u32 divisor,
    rq_i32 bins, rq_i32 skip_zeros, rq_u64 *counts) {
  __shared__ rq_u32 tally[RQ_SHARED_BINS];
  const int shared_bins = bins <= RQ_SHARED_BINS ? bins : 0;
  for (int bin = (int)threadIdx.x; bin < shared_bins; bin += RQ_THREADS) tally[bin] = 0;
  __syncthreads();

#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    const rq_index number = ((rq_index)blockIdx.x * rounds + round) * RQ_THREADS + threadIdx.x;
    if (number >= t.chunks) break;
    const rq_chunk c = rq_find_chunk(t, number);
    const rq_run<rq_input, RQ_CHUNK> run = rq_fetch<rq_input>(t, x + c.offset, c.count);
#pragma unroll
    for (int i = 0; i < RQ_CHUNK; i++) {
      const int bin = i < c.count ? rq_bin(rq_add(rq_widen(run, i), shift), factor, divisor, bins, skip_zeros) : bins;
      if (bin < shared_bins) atomicAdd(tally + bin, 1u);
      else if (bin < bins) atomicAdd(counts + bin, 1ull);
    }
  }

  __syncthreads();
  for (int bin = (int)threadIdx.x; bin < shared_bins; bin += RQ_THREADS)
    if (tally[bin]) atomicAdd(counts + bin, (rq_u64)tally[bin]);
}
