/* Quantization in one pass: statistics, scale, codes and packing, with the elements held in registers.
 *
 * One thread takes a run of one block, along a row. With RQ_TEAMS a block is several runs; without, it is one. */

RQ_RARE void rq_code_plainly(const rq_input *x, const rq_block_constants c, rq_u8 *to) {
#pragma unroll 1
  for (int first = 0; first < RQ_RUN; first += 8) {
    rq_u64 word = 0;
#pragma unroll 1
    for (int i = 0; i < 8; i++) word |= (rq_u64)rq_element(rq_load(x[first + i]), c.f) << (i * RQ_BITS);
    rq_store_codes(to + first / 8 * RQ_BITS, word, 8);
  }
}

/* The codes of a run, whose elements are at `x` and already in `run`. The plain arithmetic passes through `room`. */
RQ_FN rq_codes rq_find_codes(const rq_input *x, const rq_elements &run, const rq_known &k, void *room) {
  const rq_block_constants c = rq_constants_of(k);
  if (rq_is_ordinary(k.a, c.f)) return rq_code_run(run, c.f);
  rq_code_plainly(x, c, (rq_u8 *)room);
  return rq_read<rq_u8, rq_codes::BYTES>(room);
}

RQ_FN void rq_write_results(const rq_codes &codes, const rq_known &k, rq_result *to) {
#if RQ_FAKE
  rq_write_values<RQ_RUN>(codes, k, to);
#else
  rq_write(to, codes);
#endif
}

/* Stores the results of run `number` of the tensor. Plain codes are left where they are, which keeps the main path short. */
RQ_FN void rq_finish_run(const rq_input *x, rq_index number, const rq_elements &run, const rq_known &k, rq_result *results) {
  rq_result *to = results + number * RQ_RESULTS_FOR(RQ_RUN);
#if RQ_FAKE
  rq_write_results(rq_find_codes(x + number * RQ_RUN, run, k, to), k, to);
#else
  const rq_block_constants c = rq_constants_of(k);
  if (rq_is_ordinary(k.a, c.f)) rq_write(to, rq_code_run(run, c.f));
  else rq_code_plainly(x + number * RQ_RUN, c, to);
#endif
}

#if !RQ_TEAMS

#if RQ_CANDIDATES > 1
/* The search of 3.16. It leaves the winner in `k`, and its results at `to`. */
RQ_FN void rq_search_run(const rq_input *x, const rq_elements &run, rq_known &k, rq_result *to) {
  rq_codes best = {};
  rq_u32 least = 0;
#pragma unroll 1
  for (int candidate = 0; candidate < RQ_CANDIDATES; candidate++) {
    rq_known tried = k;
    rq_u32 error = 0, e[RQ_ERROR_FACTORS];
    rq_find_scale(&tried, candidate), rq_find_zero(&tried), rq_error_factors(&tried, e);
    const rq_codes codes = rq_find_codes(x, run, tried, to);
#pragma unroll
    for (int i = 0; i < RQ_RUN; i++) error = rq_add(error, rq_error(rq_widen(run, i), rq_field(codes, i, RQ_BITS), e));
    if (candidate == 0 || rq_less(error, least)) least = error, best = codes, k.scale = tried.scale, k.zero = tried.zero;
  }
  rq_write_results(best, k, to);
}
#endif

extern "C" __global__ void __launch_bounds__(RQ_THREADS) RQ_NAMED(runs)(
    const rq_input *__restrict__ x, rq_i64 blocks, RQ_KNOWN, RQ_RESULTS) {
  const rq_index block = rq_thread();
  if (block >= blocks) return;
  const rq_elements run = rq_read<rq_input, RQ_RUN>(x + block * RQ_RUN);
  rq_known k = RQ_BEGIN_BLOCK(block);
  rq_measure(k, run);
#if RQ_CANDIDATES > 1
  rq_search_run(x + block * RQ_RUN, run, k, results + block * RQ_RESULTS_FOR(RQ_RUN));
  RQ_STORE_BLOCK(k, block);
#else
  rq_find_scale(&k, 0), rq_find_zero(&k);
  RQ_STORE_BLOCK(k, block);
  rq_finish_run(x, block, run, k, results);
#endif
}

#else

static_assert(RQ_CANDIDATES == 1, "a team cannot add up errors in order");

#define RQ_LARGEST_TEAM (16384 / RQ_RUN)

/* From the statistics of each member's run to those of their block. Members are in the order of its elements, so
 * among equal sizes m is the lowest member's. One that is not `inside` has a run of zeros. */
RQ_FN void rq_measure_team(rq_known &k, bool inside, rq_u32 member, int team) {
  __shared__ rq_u32 by_warp[RQ_USES_LO || RQ_USES_HI ? 3 : 1][32];
  k.a = rq_team_max(k.a, team, by_warp[0]);
#if RQ_USES_LO
  k.lo = (rq_u32)rq_order(~rq_team_max(inside ? ~(rq_order(k.lo) ^ RQ_SIGN) : 0, team, by_warp[1]) ^ RQ_SIGN);
#endif
#if RQ_USES_HI
  k.hi = (rq_u32)rq_order(rq_team_max(inside ? rq_order(k.hi) ^ RQ_SIGN : 0, team, by_warp[2]) ^ RQ_SIGN);
#endif
#if RQ_USES_M
  __shared__ rq_u32 first_by_warp[32];
  const rq_u32 first = rq_team_max((k.m & RQ_MAGNITUDE) == k.a ? ~member << 1 | k.m >> 31 : 0, team, first_by_warp);
  k.m = k.a | first << 31;
#endif
}

/* The tensor is `rows` x `columns` runs, and a block `height` x `width` runs. Each block has a team of
 * 2^team_bits threads. Those that fall outside it or the tensor still take part in the maximum. */
extern "C" __global__ void __launch_bounds__(RQ_LARGEST_TEAM) RQ_NAMED(teams)(
    const rq_input *__restrict__ x, rq_i64 rows, rq_i64 columns, rq_i64 blocks_across, rq_u32 height, rq_u32 width,
    rq_i32 team_bits, RQ_KNOWN, RQ_RESULTS) {
  const rq_index block = rq_thread() >> team_bits, band = block / blocks_across;
  const rq_u32 member = threadIdx.x & ((1u << team_bits) - 1), down = member / width;
  const rq_index row = band * height + down, column = (block - band * blocks_across) * width + (member - down * width);
  const rq_index number = row * columns + column;
  const bool inside = down < height && row < rows && column < columns;

  const rq_elements run = inside ? rq_read<rq_input, RQ_RUN>(x + number * RQ_RUN) : rq_elements{};
  rq_known measured = rq_begin(0, 0);
  rq_measure(measured, run);
  rq_measure_team(measured, inside, member, 1 << team_bits);
  if (!inside) return;
  rq_known k = RQ_BEGIN_BLOCK(block);
  k.a = measured.a, k.lo = measured.lo, k.hi = measured.hi, k.m = measured.m;
  rq_find_scale(&k, 0), rq_find_zero(&k);
  if (member == 0) RQ_STORE_BLOCK(k, block);
  rq_finish_run(x, number, run, k, results);
}

#endif
