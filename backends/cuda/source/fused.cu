/* Block quantization in one pass: amax, scale, codes and packing, with the elements held in registers.
 *
 * The input is dense and aligned, and one thread takes a run of RQ_RUN elements of one block. With RQ_TEAMS a block
 * is several runs; without, it is one. */

typedef rq_run<rq_input, RQ_RUN> rq_elements;

RQ_RARE void rq_code_plainly(const rq_input *x, rq_u32 scale, rq_u32 g, rq_u32 A, rq_u8 *to) {
  rq_u32 f[RQ_FACTORS];
  rq_factors(scale, g, A, f);
#pragma unroll 1
  for (int first = 0; first < RQ_RUN; first += 8) {
    rq_u64 word = 0;
#pragma unroll 1
    for (int i = 0; i < 8; i++) word |= (rq_u64)rq_element(rq_load(x[first + i]), f) << (i * RQ_BITS);
    rq_store_codes(to + first / 8 * RQ_BITS, word, 8);
  }
}

/* Codes run `number` of the tensor, whose elements are already in `run`. */
RQ_FN void rq_finish_run(const rq_input *x, rq_index number, const rq_elements &run, rq_u32 a, rq_u32 scale,
                         const rq_globals known, rq_u8 *data) {
  rq_u8 *to = data + number * (RQ_RUN * RQ_BITS / 8);
  rq_u32 f[RQ_FACTORS];
  rq_factors(scale, known.g, known.A, f);
  if (rq_is_ordinary(a, f)) rq_write(to, rq_code_run(run, f));
  else rq_code_plainly(x + number * RQ_RUN, scale, known.g, known.A, to);
}

#if !RQ_TEAMS

extern "C" __global__ void __launch_bounds__(RQ_THREADS) rq_quantize_runs(
    const rq_input *__restrict__ x, rq_i64 blocks, RQ_GLOBALS, rq_stored_scale *__restrict__ scales, rq_u8 *__restrict__ data) {
  const rq_index block = rq_thread();
  if (block >= blocks) return;
  const rq_elements run = rq_read<rq_input, RQ_RUN>(x + block * RQ_RUN);
  const rq_globals known = RQ_READ_GLOBALS;
  const rq_u32 a = rq_amax(run), scale = rq_scale(a, known.g, known.A);
  scales[block] = (rq_stored_scale)scale;
  rq_finish_run(x, block, run, a, scale, known, data);
}

#else

#define RQ_LARGEST_TEAM (16384 / RQ_RUN)

/* The tensor is `rows` x `columns` runs, and a block `height` x `width` runs. Each block has a team of
 * 2^team_bits threads. Those that fall outside it or the tensor still take part in the maximum. */
extern "C" __global__ void __launch_bounds__(RQ_LARGEST_TEAM) rq_quantize_teams(
    const rq_input *__restrict__ x, rq_i64 rows, rq_i64 columns, rq_i64 blocks_across, rq_u32 height, rq_u32 width,
    rq_i32 team_bits, RQ_GLOBALS, rq_stored_scale *__restrict__ scales, rq_u8 *__restrict__ data) {
  __shared__ rq_u32 by_warp[32];
  const rq_index block = rq_thread() >> team_bits, band = block / blocks_across;
  const rq_u32 member = threadIdx.x & ((1u << team_bits) - 1), down = member / width;
  const rq_index row = band * height + down, column = (block - band * blocks_across) * width + (member - down * width);
  const rq_index number = row * columns + column;
  const bool inside = down < height && row < rows && column < columns;

  const rq_elements run = inside ? rq_read<rq_input, RQ_RUN>(x + number * RQ_RUN) : rq_elements{};
  const rq_u32 a = rq_team_max(rq_amax(run), 1 << team_bits, by_warp);
  if (!inside) return;
  const rq_globals known = RQ_READ_GLOBALS;
  const rq_u32 scale = rq_scale(a, known.g, known.A);
  if (member == 0) scales[block] = (rq_stored_scale)scale;
  rq_finish_run(x, number, run, a, scale, known, data);
}

#endif
