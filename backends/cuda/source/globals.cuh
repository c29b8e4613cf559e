/* g and A. Each is read from the device where its pointer is not null, so the host never has to wait for it.
 * With RQ_ROW_GLOBAL they are arrays, with one entry for each `row_blocks` blocks (3.17). */

#define RQ_GLOBALS \
  const rq_u32 *__restrict__ g_at, rq_u32 g_value, const rq_u32 *__restrict__ A_at, rq_u32 A_value, rq_i32 has_A, rq_i64 row_blocks
#define RQ_READ_GLOBALS(block) rq_read_globals(g_at, g_value, A_at, A_value, has_A, row_blocks, block)

/* A block of which nothing else is known yet. */
RQ_FN rq_known rq_read_globals(RQ_GLOBALS, rq_index block) {
  const rq_index row = RQ_ROW_GLOBAL ? block / row_blocks : 0;
  const rq_u32 g = g_at ? g_at[row] : g_value;
  return rq_begin(g, A_at ? A_at[row] : has_A ? A_value : rq_implied_amax(g));
}
