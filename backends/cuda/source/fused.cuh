/* What the kernels of one pass share. Their input is dense and aligned, and a thread holds runs of RQ_RUN elements.
 *
 * With RQ_FAKE they store only the values of the codes, and are named rq_fake_* in place of rq_quantize_*. */

typedef rq_run<rq_input, RQ_RUN> rq_elements;
typedef rq_run<rq_u8, RQ_RUN * RQ_BITS / 8> rq_codes;

#if RQ_GIVEN /* the caller has given A or g */

#define RQ_KNOWN RQ_GLOBALS
#define RQ_BEGIN_BLOCK(block) RQ_READ_GLOBALS(block)
#define RQ_STORE_GLOBAL(k, block) (void)0

#else

/* Each thread finds g from the A that has just been measured, which saves a launch. The first of the blocks that
 * share a g stores it. Both pointers are null for a recipe without one, and with RQ_FAKE the second is. */
#define RQ_KNOWN const rq_u32 *__restrict__ A_at, rq_u32 *__restrict__ g_at, rq_i64 row_blocks
#define RQ_BEGIN_BLOCK(block) rq_begin_from(RQ_HAS_GLOBAL ? A_at[RQ_ROW_GLOBAL ? (block) / row_blocks : 0] : RQ_ONE)
#define RQ_STORE_GLOBAL(k, block) rq_store_global(k, block, row_blocks, g_at)

RQ_FN rq_known rq_begin_from(rq_u32 A) { return rq_begin(rq_global(A), A); }

RQ_FN void rq_store_global(const rq_known &k, rq_index block, rq_index row_blocks, rq_u32 *g) {
  const rq_index row = RQ_ROW_GLOBAL ? block / row_blocks : 0;
  if (RQ_HAS_GLOBAL && block == row * row_blocks) g[row] = k.g;
}

#endif

#if RQ_FAKE

#define RQ_NAMED(shape) rq_fake_##shape
#define RQ_RESULTS rq_result *__restrict__ results
#define RQ_STORE_BLOCK(k, block) (void)0
#define RQ_RESULTS_FOR(elements) (elements)
typedef rq_output rq_result;

#else

#define RQ_NAMED(shape) rq_quantize_##shape
#define RQ_RESULTS RQ_STORED, rq_result *__restrict__ results
#define RQ_STORE_BLOCK(k, block) RQ_STORE_GLOBAL(k, block), rq_store_block(k, block, scales, zeros)
#define RQ_RESULTS_FOR(elements) ((elements) * RQ_BITS / 8)
typedef rq_u8 rq_result;

#endif

/* The statistics of one run (3.2, 3.13). The compiler drops those that the recipe does not use. */
RQ_FN void rq_measure(rq_known &k, const rq_elements &run) {
  rq_i32 low = rq_order(k.lo), high = rq_order(k.hi);
  k.a = rq_amax(run);
#pragma unroll
  for (int i = RQ_RUN - 1; i >= 0; i--) {
    const rq_u32 x = rq_widen(run, i);
    low = rq_imin(low, rq_order(x)), high = rq_imax(high, rq_order(x));
    k.m = (x & RQ_MAGNITUDE) == k.a ? x : k.m;
  }
  k.lo = (rq_u32)rq_order((rq_u32)low), k.hi = (rq_u32)rq_order((rq_u32)high), k.m = k.a ? k.m : 0;
}
