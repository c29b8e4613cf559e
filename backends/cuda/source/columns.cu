/* Quantization in one pass for blocks of RQ_RUN elements along columns.
 *
 * One thread takes the blocks of RQ_ACROSS neighbouring columns, whose codes in one row fill whole bytes. So a warp
 * reads and writes unbroken pieces of rows. */

static_assert(RQ_CANDIDATES == 1, "there is no search along columns");

#define RQ_PIECE RQ_RESULTS_FOR(RQ_ACROSS)

struct rq_column_constants {
  rq_block_constants coding[RQ_ACROSS];
#if RQ_FAKE
  rq_value_constants decoding[RQ_ACROSS];
#endif
};

/* `across` is the number of threads in a row. */
RQ_RARE void rq_finish_plainly(const rq_input *x, rq_u32 across, const rq_column_constants c, rq_result *to) {
#pragma unroll 1
  for (int i = 0; i < RQ_RUN; i++, x += (rq_index)across * RQ_ACROSS, to += (rq_index)across * RQ_PIECE) {
    rq_run<rq_result, RQ_PIECE> piece = {};
#pragma unroll
    for (int j = 0; j < RQ_ACROSS; j++) {
      const rq_u32 code = rq_element(rq_load(x[j]), c.coding[j].f);
#if RQ_FAKE
      rq_set(piece, j, rq_store(rq_value(code, c.decoding[j].f)));
#else
      rq_set_field(piece, j, RQ_BITS, code);
#endif
    }
    rq_write(to, piece);
  }
}

/* Whether it could store the results, for columns of which rq_is_ordinary holds. */
RQ_FN bool rq_finish_quickly(const rq_elements *runs, rq_u32 across, const rq_column_constants &c, rq_result *to) {
  rq_run<rq_result, RQ_RESULTS_FOR(RQ_RUN)> columns[RQ_ACROSS] = {};
#pragma unroll
  for (int j = 0; j < RQ_ACROSS; j++) {
#if RQ_FAKE
    if (!rq_find_values(rq_code_run(runs[j], c.coding[j].f), c.decoding[j].f, columns[j])) return false;
#else
    columns[j] = rq_code_run(runs[j], c.coding[j].f);
#endif
  }
#pragma unroll
  for (int i = 0; i < RQ_RUN; i++) {
    rq_run<rq_result, RQ_PIECE> piece = {};
#pragma unroll
    for (int j = 0; j < RQ_ACROSS; j++) {
      if constexpr (RQ_FAKE) rq_set(piece, j, rq_get(columns[j], i));
      else rq_set_field(piece, j, RQ_BITS, rq_field(columns[j], i, RQ_BITS));
    }
    rq_write(to + (rq_index)across * (i * RQ_PIECE), piece);
  }
  return true;
}

/* A thread that holds more bytes may need more than the 128 registers of an RQ_KERNEL. */
#if RQ_RUN * RQ_ACROSS * RQ_WIDEST > 128
extern "C" __global__ void __launch_bounds__(RQ_THREADS, 1)
#else
RQ_KERNEL
#endif
RQ_NAMED(columns)(
    const rq_input *__restrict__ x, rq_u32 threads, rq_u32 across, rq_u64 per_across, RQ_KNOWN, RQ_RESULTS) {
  const rq_u32 thread = (rq_u32)rq_thread();
  if (thread >= threads) return;
  /* The number of its first piece. Each band of blocks above has RQ_RUN pieces for each thread. */
  const rq_index first = thread + (rq_index)(rq_divide(thread, per_across) * across) * (RQ_RUN - 1);
  x += first * RQ_ACROSS, results += first * RQ_PIECE;

  rq_elements runs[RQ_ACROSS] = {};
#pragma unroll
  for (int i = 0; i < RQ_RUN; i++) {
    const rq_run<rq_input, RQ_ACROSS> piece = rq_read<rq_input, RQ_ACROSS>(x + (rq_index)across * (i * RQ_ACROSS));
#pragma unroll
    for (int j = 0; j < RQ_ACROSS; j++) rq_set(runs[j], i, rq_get(piece, j));
  }

  const rq_known globals = RQ_BEGIN_BLOCK(0);
  rq_column_constants c;
  bool ordinary = true;
#pragma unroll
  for (int j = 0; j < RQ_ACROSS; j++) {
    rq_known k = globals;
    rq_measure(k, runs[j]);
    rq_find_scale(&k, 0), rq_find_zero(&k);
    RQ_STORE_BLOCK(k, (rq_index)thread * RQ_ACROSS + j);
    c.coding[j] = rq_constants_of(k);
#if RQ_FAKE
    c.decoding[j] = rq_value_constants_of(k);
#endif
    ordinary &= rq_is_ordinary(k.a, c.coding[j].f);
  }
  if (!ordinary || !rq_finish_quickly(runs, across, c, results)) rq_finish_plainly(x, across, c, results);
}
